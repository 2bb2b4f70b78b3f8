// The dialog of one test. It is drawn once, so live updates do not disturb it.

import { drawNodeErrors } from "charts.js";
import { createElement, escapeInvisible, getById } from "dom.js";
import { createBaselineTag, createStatusTag, formatDuration, formatNumber, formatShare } from "format.js";
import { getView, updateView } from "view.js";

const LISTED_NODE_COUNT = 5;

let shownId, chartView;

async function copyCommand(button, block, command) {
  try {
    await navigator.clipboard.writeText(command);
    button.textContent = "Copied";
  } catch { // the Clipboard API needs a secure context, which a page served to a network is not
    getSelection().selectAllChildren(block);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected: press Ctrl+C";
  }
}

function createCommand(command) {
  const block = createElement("pre", { id: "command" }, command);
  const button = createElement("button", { id: "copy", "aria-live": "polite" }, "Copy");
  button.onclick = () => copyCommand(button, block, command);
  return [createElement("div", { class: "toolbar" }, createElement("h3", {}, "Reproduce"), button), block];
}

/** The failing node, then those with the largest errors. */
function createNodeTable(nodes, failingName) {
  const getRank = (node) => (node.name === failingName ? Infinity : (node.share ?? -1));
  const listed = nodes.toSorted((a, b) => getRank(b) - getRank(a)).slice(0, LISTED_NODE_COUNT);
  const createRow = (tag, style, ...texts) => createElement("tr", { class: style },
    ...texts.map((text, index) => createElement(tag, { class: index === 3 ? "number" : null }, text)));
  return createElement("table", { id: "nodes" },
    createRow("th", null, "Index", "Node", "Operator", "Of bound"),
    ...listed.map((node) => createRow("td", node.isFaulty ? "bad" : null,
      String(node.index), node.name, node.op, node.share === null ? "exact" : formatShare(node.share))));
}

function createFacts(row, content) {
  const group = content.groups.find(({ id }) => id === row.group);
  const facts = [
    ["Status", createStatusTag(row.status)],
    content.baseline && ["Baseline", row.baseline && createElement("span", {}, createBaselineTag(row.baseline), row.regression_reason && ` ${row.regression_reason}`)],
    ["First failing node", row.node], ["Rule", row.rule], ["Operator", row.op], ["Types", row.types], ["Shapes", row.shapes],
    ["Nodes checked", row.total_nodes > 1 && `${formatNumber(row.checked_nodes)} of ${formatNumber(row.total_nodes)}`],
    ["Share of bound", row.error_share !== null && formatShare(row.error_share)],
    ["Time", row.seconds !== null && formatDuration(row.seconds)],
    ["Group", group && `#${group.id} ${group.cause}`],
  ];
  return createElement("dl", {}, ...facts.filter((fact) => fact?.[1]).map(([label, value]) =>
    createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value))));
}

export function drawDetail({ content }) {
  const dialog = getById("detail");
  const row = content.rowsById.get(getView().test);
  if (row?.test_id === shownId) return;
  const previousId = shownId;
  shownId = row?.test_id;
  chartView?.then((view) => view.remove());
  chartView = null;
  if (!row) {
    dialog.close();
    // The button that opened it may have been redrawn since.
    [...document.querySelectorAll("#tests [data-key]")].find((button) => button.dataset.key === previousId)?.focus();
    return;
  }
  const nodes = (row.node_errors ?? []).map(([name, op, share], index) => ({ index, name, op, share, isFaulty: name === row.node || share > 1 }));
  const chart = createElement("div", { id: "node-chart", role: "img", "aria-label": "Share of the allowed error of each node" });
  getById("detail-title").textContent = escapeInvisible(row.test_id);
  getById("detail-body").replaceChildren(
    createFacts(row, content),
    ...(row.message ? [createElement("pre", { id: "message" }, row.message)] : []),
    ...(nodes.length ? [createElement("h3", {}, "Error by node"), chart, createNodeTable(nodes, row.node)] : []),
    ...(row.reproduce ? createCommand(row.reproduce) : []),
  );
  if (!dialog.open) dialog.showModal();
  if (nodes.length) chartView = drawNodeErrors(chart, nodes);
}

const closeDetail = () => updateView({ test: "" });
getById("detail-close").onclick = closeDetail;
getById("detail").onclose = (event) => event.target.open || closeDetail();
getById("detail").setAttribute("closedby", "any");
