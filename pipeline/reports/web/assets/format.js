import { createElement } from "dom.js";

/** The mark and the CSS class of each status, most severe first. */
export const STATUSES = {
  fail: ["✕", "bad"], crashed: ["✕", "bad"], timeout: ["✕", "bad"], suspect: ["!", "bad"],
  unsupported: ["?", "warning"], malformed: ["?", "warning"],
  erratum: ["≈", "good"], pass: ["✓", "good"], computed: ["○", "neutral"],
  out_of_scope: ["–", "idle"], not_run: ["–", "idle"],
};

const NUMBER_FORMAT = new Intl.NumberFormat("en-US");
const INFINITE_SHARE = 1e300;

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const compareNames = new Intl.Collator("en", { numeric: true }).compare;
export const formatNumber = (number) => NUMBER_FORMAT.format(number);
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const createTag = (text, style) => createElement("span", { class: `tag ${style}` }, text);
export const createStatusTag = (status) => createTag(`${STATUSES[status][0]} ${status}`, STATUSES[status][1]);
export const createBaselineTag = (state) =>
  state && createTag(state, { new: "solid", known: "idle", fixed: "good" }[state]);

export function formatDuration(seconds) {
  if (seconds < 1) return `${(1000 * seconds).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Rounded up, so that a share above the bound never reads as 100%. */
export function formatShare(share) {
  if (share >= INFINITE_SHARE) return "∞";
  if (share >= 1e5) return `${share.toExponential(1)}×`;
  return share >= 10 ? `${formatNumber(Math.round(share))}×` : `${Math.ceil(100 * share - 1e-9) || 0}%`;
}

export function formatBin(index, binCount) {
  return index < binCount ? `${(100 * index) / binCount} to ${(100 * (index + 1)) / binCount}%` : "over 100%";
}
