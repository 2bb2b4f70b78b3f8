import { drawHistogram } from "charts.js";
import { drawDetail } from "detail.js";
import { enableArrowKeys, getById } from "dom.js";
import { drawHeatMap, fitHeatMap } from "heat-map.js";
import { drawGroups, drawHeader, drawProgress } from "summary.js";
import { drawFilters, drawTable } from "table.js";
import { FILTER_NAMES, getView, toggleFilter, updateView } from "view.js";

const RESPONSE_TIMEOUT = 6000; // the server answers within a second
const RETRY_DELAY = 3000;

/** Turns the columns into rows, ordered by test id. */
function decodeContent(content) {
  const columns = Object.entries(content.rows);
  const firstTypes = new Map(content.firstTypes);
  const rows = content.rows.test_id.indices.map((_, index) => {
    const row = {};
    for (const [name, { values, indices }] of columns) row[name] = values[indices[index]];
    row.op ??= "other";
    row.type = firstTypes.get(row.types ?? "");
    row.isFailing = content.failingStatuses.includes(row.status);
    return row;
  });
  rows.sort((a, b) => (a.test_id < b.test_id ? -1 : 1));
  return { ...content, rows, rowsById: new Map(rows.map((row) => [row.test_id, row])) };
}

const state = { ...JSON.parse(getById("state").textContent), connection: "open" };
state.content = decodeContent(state.content);

function draw({ isViewChange = false, hasNewContent = true } = {}) {
  const parts = [drawHeader, drawProgress, drawGroups, drawTable];
  if (hasNewContent) parts.push(drawFilters, drawHeatMap, drawHistogram, drawDetail);
  for (const drawPart of parts) drawPart(state, isViewChange);
}

async function fetchState() {
  const { viewer, version } = state.session;
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), RESPONSE_TIMEOUT);
  try {
    const query = new URLSearchParams({ viewer, version, hidden: document.hidden });
    const response = await fetch(`state.json?${query}`, { signal: controller.signal });
    clearTimeout(timer); // a large body may take longer
    const update = await response.json();
    state.connection = "open";
    return update;
  } catch {
    state.connection = controller.signal.aborted ? "unresponsive" : "lost";
    return {};
  }
}

/** The server holds each request, so no timer is needed: browsers throttle those of a background tab. */
async function followRun() {
  while (state.session?.isRunning) {
    const { session, content } = await fetchState();
    state.session = session ?? state.session;
    if (content) state.content = decodeContent(content);
    draw({ hasNewContent: Boolean(content) });
    if (state.connection === "lost") await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY));
  }
}

document.addEventListener("click", (event) => {
  const { filter, view, target } = event.target.closest("button")?.dataset ?? {};
  if (filter) toggleFilter(JSON.parse(filter));
  if (view) updateView(JSON.parse(view));
  if (target) document.querySelector(target)?.focus();
});
// What a selection has held back is drawn once it is gone.
document.addEventListener("selectionchange", () => state.session && getSelection().isCollapsed && setTimeout(draw, 300));
document.querySelectorAll("[data-roving]").forEach(enableArrowKeys);
getById("search").oninput = (event) => updateView({ search: event.target.value }, { replace: Boolean(getView().search) });
getById("clear").onclick = () => {
  updateView(Object.fromEntries(FILTER_NAMES.map((name) => [name, ""])));
  getById("search").focus();
};
for (const type of ["viewchange", "popstate"]) addEventListener(type, () => draw({ isViewChange: true }));
addEventListener("resize", fitHeatMap);

draw({ isViewChange: true });
followRun();
