// The verdict, the figures and the failure groups.

import { createElement, getById, setChildren } from "dom.js";
import { STATUSES, createStatusTag, formatCount, formatDuration, formatNumber, sum } from "format.js";
import { getFilterAttributes, getGroupId, getView } from "view.js";

const SHOWN_GROUP_COUNT = 8;

function getVerdict({ content, session, connection }) {
  const { counts, statuses } = content;
  const failures = formatCount(counts.new, content.baseline ? "new failure" : "failure");
  if (connection === "unresponsive") return [`⏸ Not responding: ${failures} so far`, "warning"];
  if (connection === "lost") return [`■ Connection lost: ${failures} so far`, "warning"];
  if (session?.isRunning) return [`▶ Running: ${failures} so far`, counts.new ? "bad" : "neutral"];
  if (!content.complete) return [`■ Stopped, incomplete: ${failures} so far`, counts.new ? "bad" : "warning"];
  if (counts.new) return [`✕ ${failures}`, "bad"];
  if (content.exitCode) return ["! No test ran", "warning"];
  if (counts.known) return [`✓ No new failures, ${formatNumber(counts.known)} known`, "warning"];
  return statuses.pass ? ["✓ No failures", "good"] : ["○ No failures, and no passes", "neutral"];
}

export function drawHeader(state) {
  const { content, session, connection } = state;
  const facts = [
    content.build && `build ${content.build}`,
    content.started && `started ${new Date(content.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`,
    content.baseline && `baseline ${content.baseline}`,
    session?.isRunning && /^https?:/.test(session.daskUrl) &&
      createElement("a", { href: session.daskUrl, target: "_blank", rel: "noreferrer", "data-key": "dask" }, "Dask dashboard"),
  ];
  const notes = [
    connection === "unresponsive" && "The driver is suspended, or cannot be reached. This page continues when it does.",
    connection === "lost" && `The driver was killed, or cannot be reached. ${session.resumeHint}`,
    ...content.notes,
    session?.note,
  ];
  const [verdict, style] = getVerdict(state);
  setChildren("kind", `tosa-sweep · ${content.kind === "tree" ? "test tree" : "implementation"}`);
  setChildren("name", content.name);
  setChildren("facts", ...facts.filter(Boolean).flatMap((fact) => [" · ", fact]).slice(1));
  setChildren("verdict", verdict);
  getById("verdict").className = style;
  setChildren("notes", ...notes.filter(Boolean).map((note) => createElement("li", {}, note)));
  setChildren("coverage", content.coverage);
}

export function drawProgress({ content, session, connection }) {
  const isRunning = session?.isRunning;
  const { statuses, total, elapsed, workers, rate } = isRunning ? { ...content, ...session } : content;
  const { counts } = content;
  const done = sum(Object.values(statuses));
  const testRate = isRunning ? rate : elapsed && (done - (statuses.not_run ?? 0)) / elapsed;
  const figures = [
    ["Tests", total > done ? `${formatNumber(done)} of ${formatNumber(total)}` : formatNumber(done)],
    [content.baseline ? "New failures" : "Failures", formatNumber(counts.new)],
    content.baseline && ["Known failures", formatNumber(counts.known)],
    content.baseline && ["Fixed", formatNumber(counts.fixed)],
    counts.flaky && ["Flaky", formatNumber(counts.flaky)],
    ["Tests a second", testRate ? (testRate < 10 ? testRate.toFixed(1) : formatNumber(Math.round(testRate))) : "–"],
    elapsed && ["Elapsed", formatDuration(elapsed)],
    isRunning && ["Time left", connection === "open" && session.secondsLeft ? formatDuration(Math.ceil(session.secondsLeft)) : "–"],
    ["Workers", workers ? formatNumber(workers) : "–"],
  ];
  setChildren("figures", ...figures.filter(Boolean).map(([label, value]) =>
    createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value))));
  const present = Object.keys(STATUSES).filter((status) => statuses[status]);
  const getPercent = (count) => (100 * count) / Math.max(total, done, 1);
  setChildren("progress", ...present.map((status) =>
    createElement("div", { class: STATUSES[status][1], title: status, style: `width:${getPercent(statuses[status])}%` })));
  getById("progress").ariaValueNow = Math.floor(getPercent(done));
  setChildren("statuses", ...present.map((status) =>
    createElement("button", { class: "plain", ...getFilterAttributes({ status }) }, createStatusTag(status), ` ${formatNumber(statuses[status])}`)));
}

export function drawGroups({ content }) {
  const view = getView();
  const shown = view.groups ? content.groups : content.groups.slice(0, SHOWN_GROUP_COUNT);
  const selectedId = getGroupId(content, view);
  const buttons = shown.map((group) => {
    const isSelected = group.id === selectedId;
    const details = [`Group ${group.id}`, group.rule, group.passing !== null && `${formatNumber(group.passing)} similar pass`];
    return createElement("button", { class: "plain group", ...getFilterAttributes({ group: isSelected ? view.group : group.example }) },
      createElement("b", {}, formatNumber(group.count)),
      createElement("span", {}, group.cause, " ", createElement("span", { class: "muted" }, details.filter(Boolean).join(" · "))),
      createElement("span", {}, createStatusTag(group.status)));
  });
  const remainder = content.counts.new - sum(shown.map((group) => group.count));
  const others = `${formatCount(content.groupCount - shown.length, "smaller group")} with ${formatCount(remainder, "test")}`;
  const createToggle = (groups, text) =>
    createElement("button", { "data-view": JSON.stringify({ groups }), "data-key": "toggle" }, text);
  getById("groups-section").hidden = !shown.length;
  setChildren("groups-title", `${content.baseline ? "New failures" : "Failures"} by cause`);
  setChildren("groups", ...buttons,
    remainder && (view.groups ? createElement("p", { class: "muted" }, `The table also has ${others}.`) : createToggle("all", `Show ${others}`)),
    view.groups && createToggle("", "Show fewer"));
}
