// The view (filters, order, page and open test) lives in the address, so a link, a reload and Back restore it.

export const FILTER_NAMES = ["search", "status", "baseline", "op", "type", "group", "time", "share"];

export const getView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** An empty value removes its key. A change of a filter returns to the first page. */
export function updateView(changes, { replace = false } = {}) {
  const resetsPage = FILTER_NAMES.some((name) => name in changes);
  const entries = Object.entries({ ...getView(), ...(resetsPage && { page: "" }), ...changes });
  const query = new URLSearchParams(entries.filter(([, value]) => value !== "")).toString();
  if (query === location.hash.slice(1)) return;
  history[replace ? "replaceState" : "pushState"](null, "", `#${query}`);
  dispatchEvent(new Event("viewchange"));
}

const isActive = (filter, view) => Object.entries(filter).every(([name, value]) => (view[name] ?? "") === value);

/** Replaces the filters, or clears them if they are these already. */
export function toggleFilter(filter) {
  const cleared = Object.fromEntries(FILTER_NAMES.map((name) => [name, ""]));
  updateView(isActive(filter, getView()) ? cleared : { ...cleared, ...filter });
  const section = document.getElementById("tests-section");
  const { top } = section.getBoundingClientRect();
  if (top < 0 || top > 0.7 * innerHeight) section.scrollIntoView();
}

/** The attributes of a button that toggles `filter`. */
export function getFilterAttributes(filter) {
  const text = JSON.stringify(filter);
  return { "data-filter": text, "data-key": text, "aria-pressed": isActive(filter, getView()) };
}

/** A group is named by one of its tests, since its number changes during a run. */
export function getGroupId(content, view) {
  return view.group && content.rowsById.get(view.group)?.group;
}

export function createRowFilter(content, view) {
  const words = (view.search ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const binCount = content.histogram.length - 1;
  const groupId = getGroupId(content, view);
  const predicates = {
    status: (row) => (view.status === "failing" ? row.isFailing : view.status === "flaky" ? row.flaky : row.status === view.status),
    baseline: (row) => row.baseline === view.baseline,
    op: (row) => row.op === view.op,
    type: (row) => row.type === view.type,
    group: (row) => row.group !== null && row.group === groupId,
    time: (row) => row.seconds >= Number(view.time),
    share: (row) => row.error_share !== null &&
      Math.min(binCount, Math.max(0, Math.ceil(row.error_share * binCount) - 1)) === Number(view.share),
    search: (row) => {
      row.text ??= [row.test_id, row.status, row.op, row.types, row.rule, row.node, row.message].join(" ").toLowerCase();
      return words.every((word) => row.text.includes(word));
    },
  };
  const active = Object.keys(predicates).filter((name) => view[name]).map((name) => predicates[name]);
  return (row) => active.every((predicate) => predicate(row));
}
