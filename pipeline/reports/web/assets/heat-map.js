import { createElement, getById, setChildren } from "dom.js";
import { compareNames, formatCount, formatNumber, sum } from "format.js";
import { getFilterAttributes } from "view.js";

const TYPE_FAMILIES = [/^b$/, /^[iu]\d/, /^b?f(16|32)/, /^f/, /^(?!other)/, /./];

export function sortTypes(types) {
  const getFamily = (type) => TYPE_FAMILIES.findIndex((pattern) => pattern.test(type));
  return [...new Set(types)].sort((a, b) => getFamily(a) - getFamily(b) || compareNames(a, b));
}

function createCell(content, op, type, cells) {
  if (!cells.length) return createElement("td", {});
  const count = (...statuses) => sum(cells.filter((cell) => statuses.includes(cell.status)).map((cell) => cell.count));
  const [failed, known, passed, computed] = [count(...content.failingStatuses), count("known"), count("pass", "erratum"), count("computed")];
  const fraction = failed / (failed + known + passed + computed);
  const [text, style] =
    failed ? [formatNumber(failed), fraction > 0.5 ? "bad most" : fraction > 0.1 ? "bad many" : "bad"]
    : known ? [`(${formatNumber(known)})`, "warning"]
    : computed ? [passed ? "◐" : "○", "neutral"]
    : passed ? ["✓", "good"] : ["–", "idle"];
  const title = `${op}, ${type}: ${cells.map((cell) => `${formatNumber(cell.count)} ${cell.status}`).join(", ")}`;
  const attributes = { class: `cell ${style}`, title, "aria-label": title, "data-type": type, ...getFilterAttributes({ op, type }) };
  return createElement("td", {}, createElement("button", attributes, text));
}

export function drawHeatMap({ content }) {
  const cells = content.cells.map(([op, type, status, count]) => ({ op, type, status, count }));
  const getWeight = (cell) => (content.failingStatuses.includes(cell.status) ? cell.count : cell.status === "known" ? 1e-9 : 0);
  const operators = [...Map.groupBy(cells, (cell) => cell.op)]
    .map(([op, own]) => ({ op, own, weight: sum(own.map(getWeight)) }))
    .sort((a, b) => b.weight - a.weight || compareNames(a.op, b.op));
  const types = sortTypes(cells.map((cell) => cell.type));
  setChildren("map",
    createElement("tr", {}, createElement("td", {}), ...types.map((type) => createElement("th", { scope: "col" }, createElement("span", {}, type)))),
    ...operators.map(({ op, own, weight }) => createElement("tr", {},
      createElement("th", { scope: "row", class: weight ? "bad" : null },
        createElement("button", { class: "plain", ...getFilterAttributes({ op, type: "" }) }, op)),
      ...types.map((type) => createCell(content, op, type, own.filter((cell) => cell.type === type))))));
  const legend = [
    ["7", "bad most", `${content.baseline ? "new " : ""}failures`], content.counts.known && ["(7)", "warning", "known"],
    ["✓", "good", "pass"], ["○", "neutral", "computed"], ["◐", "neutral", "some of each"], ["–", "idle", "not run"],
  ];
  setChildren("map-legend", ...legend.filter(Boolean).map(([text, style, label]) =>
    createElement("span", {}, createElement("span", { class: `cell ${style}` }, text), ` ${label}`)));
  const unmapped = sum(Object.values(content.statuses)) - sum(cells.map((cell) => cell.count));
  setChildren("unmapped", unmapped && `Left out: ${formatCount(unmapped, "test")} of rarer operators and types.`);
  fitHeatMap();
}

export function fitHeatMap() {
  const map = getById("map");
  map.classList.remove("wrapped");
  map.classList.toggle("wrapped", map.offsetWidth > getById("map-legend").offsetWidth);
}
