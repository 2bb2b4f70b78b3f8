// The table of tests and its filters. DataTables sorts, pages and draws.

import { jQuery } from "datatables";
import { createElement, getById, hasSelectedText, preserveFocus, setChildren } from "dom.js";
import {
  STATUSES, compareNames, createBaselineTag, createStatusTag, createTag, formatBin, formatDuration, formatNumber, formatShare, sum,
} from "format.js";
import { sortTypes } from "heat-map.js";
import { FILTER_NAMES, createRowFilter, getGroupId, getView, updateView } from "view.js";

const PAGE_LENGTH = 25;
const EXCERPT_LENGTH = 160;
const STATUS_RANKS = new Map(Object.keys(STATUSES).map((status, index) => [status, index]));
const BASELINE_RANKS = { new: 0, known: 1, fixed: 2, "": 3 };
const DEFAULT_ORDER = "status";

const truncate = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
const createSpan = (...children) => createElement("span", {}, ...children);

function createTestCell(row) {
  const excerpt = [row.node !== null && row.node_errors && `node ${row.node}`, row.message].filter(Boolean).join(": ");
  const attributes = { class: "plain id", "data-key": row.test_id, "data-view": JSON.stringify({ test: row.test_id }), "aria-haspopup": "dialog" };
  return createElement("div", {},
    createElement("button", attributes, row.test_id),
    excerpt && createElement("div", { class: "excerpt" }, truncate(excerpt, EXCERPT_LENGTH)));
}

/** `getKey` gives a row's sort key, and `createCell` its node. A string would be taken as HTML. */
function defineColumn(name, title, type, getKey, createCell, options = {}) {
  const render = (_, purpose, row) => (purpose === "display" ? createCell(row) || "" : getKey(row));
  return { name, title, type, render, data: null, searchable: false, orderSequence: ["asc", "desc"], ...options };
}

function defineColumns(content) {
  const largestFirst = { className: "number", orderSequence: ["desc", "asc"] };
  return [
    defineColumn("status", "Status", "num", (row) => 100 * BASELINE_RANKS[row.baseline] + STATUS_RANKS.get(row.status),
      (row) => createSpan(createStatusTag(row.status), row.flaky && createElement("div", {}, createTag("flaky", "warning")))),
    content.baseline && defineColumn("baseline", "New?", "num", (row) => BASELINE_RANKS[row.baseline], (row) => createBaselineTag(row.baseline)),
    defineColumn("test", "Test", "string", (row) => row.test_id, createTestCell, { className: "test" }),
    defineColumn("op", "Operator", "string", (row) => row.op, (row) => createSpan(row.op), { className: "label" }),
    defineColumn("type", "Type", "string", (row) => row.type, (row) => createSpan(row.type), { className: "label" }),
    defineColumn("group", "Group", "num", (row) => row.group ?? Number.MAX_SAFE_INTEGER, (row) => row.group && createSpan(`#${row.group}`)),
    defineColumn("time", "Time", "num", (row) => row.seconds ?? -1, (row) => row.seconds !== null && createSpan(formatDuration(row.seconds)), largestFirst),
    defineColumn("share", "Of bound", "num", (row) => row.error_share ?? -1, (row) => row.error_share !== null && createSpan(formatShare(row.error_share)), largestFirst),
  ].filter(Boolean);
}

let table, columns, shownRows;
let isDrawing = false;

function createTable(content) {
  columns = defineColumns(content);
  table = jQuery("#tests").DataTable({
    columns, autoWidth: false, orderMulti: false, orderClasses: false, order: [], pageLength: PAGE_LENGTH,
    layout: { topStart: null, topEnd: null, bottomStart: "info", bottomEnd: { paging: { buttons: 5, firstLast: false } } },
    language: {
      info: "_START_ to _END_ of _TOTAL_", infoEmpty: "", infoFiltered: "(of _MAX_ tests)",
      zeroRecords: "No test matches.", emptyTable: "No test has finished.",
    },
  });
  table.on("draw", () => {
    if (isDrawing) return;
    const [[index, direction]] = table.order();
    const order = (direction === "desc" ? "-" : "") + columns[index].name;
    updateView({ order: order === DEFAULT_ORDER ? "" : order, page: table.page() ? String(table.page() + 1) : "" });
  });
}

/** New rows wait while the user has text selected in the table. */
export function drawTable({ content }, isViewChange) {
  if (!table) createTable(content);
  const hasNewRows = shownRows !== content.rows && (isViewChange || !hasSelectedText(getById("tests")));
  if (!hasNewRows && !isViewChange) return;
  const view = getView();
  const order = view.order ?? DEFAULT_ORDER;
  const index = Math.max(0, columns.findIndex((column) => column.name === order.replace(/^-/, "")));
  const matches = createRowFilter(content, view);
  isDrawing = true;
  preserveFocus(getById("tests"), () => {
    if (hasNewRows) table.clear().rows.add((shownRows = content.rows));
    table.search.fixed("view", (_, row) => matches(row));
    table.order([[index, order.startsWith("-") ? "desc" : "asc"]]).draw();
    const page = Math.min(Number(view.page) || 1, table.page.info().pages) - 1;
    if (page > 0) table.page(page).draw("page");
  });
  isDrawing = false;
  const total = sum(Object.values(content.statuses));
  const failureCount = content.counts.new + content.counts.known;
  const listedFailureCount = content.rows.filter((row) => row.isFailing).length;
  setChildren("omitted", content.rows.length < total &&
    `To stay small, this table has only ${formatNumber(content.rows.length)} of the ${formatNumber(total)} tests: ` +
    `${formatNumber(listedFailureCount)} of the ${formatNumber(failureCount)} failing ones, the slowest, and the nearest to their bound. ` +
    "The run's Parquet file has them all.");
}

function listFilters(content, view) {
  const toOptions = (values) => values.map((value) => [value, value]);
  const binCount = content.histogram.length - 1;
  const groupId = getGroupId(content, view);
  const statuses = Object.keys(STATUSES).filter((status) => content.statuses[status]);
  return [
    ["status", "Status", [["failing", "any failing"], ...toOptions(content.counts.flaky ? [...statuses, "flaky"] : statuses)]],
    content.baseline && ["baseline", "New or known", toOptions(["new", "known", "fixed"])],
    ["op", "Operator", toOptions([...new Set(content.cells.map(([op]) => op))].sort(compareNames))],
    ["type", "Type", toOptions(sortTypes(content.cells.map(([, type]) => type)))],
    ["group", "Group", content.groups.map((group) => [group.id === groupId ? view.group : group.example, `#${group.id} ${truncate(group.cause, 60)}`])],
    ["time", "Time", [0.01, 0.1, 1, 10, 60].map((seconds) => [String(seconds), `${formatDuration(seconds)} or more`])],
    ["share", "Share of bound", content.histogram.flatMap((count, index) => (count ? [[String(index), formatBin(index, binCount)]] : []))],
  ].filter(Boolean);
}

/** A focused list keeps its options during a live update, since it may be open. */
export function drawFilters({ content }, isViewChange) {
  const view = getView();
  for (const [name, label, options] of listFilters(content, view)) {
    const id = `filter-${name}`;
    if (!getById(id)) {
      getById("filters").append(createElement("label", {}, label, createElement("select", { id })));
      getById(id).onchange = (event) => updateView({ [name]: event.target.value });
    }
    const select = getById(id);
    if (select === document.activeElement && !isViewChange) continue;
    if (view[name] && !options.some(([value]) => value === view[name])) options.push([view[name], view[name]]);
    select.replaceChildren(...[["", "all"], ...options].map(([value, text]) => createElement("option", { value }, text)));
    select.value = view[name] ?? "";
    select.className = view[name] ? "active" : "";
  }
  if (isViewChange && getById("search").value !== (view.search ?? "")) getById("search").value = view.search ?? "";
  getById("clear").hidden = !FILTER_NAMES.some((name) => view[name]);
}
