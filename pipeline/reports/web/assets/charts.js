// BokehJS charts. They are not reachable by keyboard, so a filter or a table repeats what each offers.

import { escapeInvisible, getById, setChildren } from "dom.js";
import { formatBin, formatCount, formatNumber, formatShare, sum } from "format.js";
import { getView, toggleFilter } from "view.js";

const MIN_NODE_SHARE = 0.001;
const MAX_NODE_SHARE = 1000;

const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const field = (name) => ({ field: name });

function createFigure(options) {
  const figure = Bokeh.Plotting.figure({
    sizing_mode: "stretch_width", tools: [], toolbar_location: null, context_menu: null, min_border: 2,
    background_fill_color: null, border_fill_color: null, outline_line_color: null, ...options,
  });
  const [text, line] = [getColor("muted"), getColor("idle-bar")];
  for (const axis of [...figure.xaxes, ...figure.yaxes]) {
    axis.setv({
      axis_line_color: line, major_tick_line_color: line, minor_tick_line_color: null, major_label_text_color: text,
      axis_label_text_color: text, axis_label_text_font_style: "normal", axis_label_text_font_size: "11px",
    });
  }
  figure.grid.visible = false;
  return figure;
}

async function showFigure(figure, element) {
  const view = await Bokeh.Plotting.show(figure, element);
  view.el.tabIndex = -1; // its canvas would be a tab stop with nothing to do
  return view;
}

function setTicks(axis, labels) {
  axis.setv({ ticker: new Bokeh.FixedTicker({ ticks: [...labels.keys()] }), major_label_overrides: labels });
}

let histogramSource;

function createHistogram(binCount) {
  const source = new Bokeh.ColumnDataSource({ data: { x: [], top: [], color: [], label: [], alpha: [] } });
  const figure = createFigure({ height: 150, x_range: [-0.6, binCount + 2], y_range: [0, 1.6], y_axis_type: null });
  figure.vbar({ x: field("x"), top: field("top"), width: 0.85, fill_color: field("color"), fill_alpha: field("alpha"), line_color: null, source });
  figure.text({
    x: field("x"), y: field("top"), text: field("label"), angle: Math.PI / 2, y_offset: -3, text_baseline: "middle",
    text_font_size: "10px", text_color: getColor("muted"), source,
  });
  const ticks = [0, 25, 50, 75].map((percent) => [(binCount * percent) / 100 - 0.5, `${percent}%`]);
  setTicks(figure.xaxes[0], new Map([...ticks, [binCount + 0.5, ">100%"]]));
  figure.on_event("tap", ({ x }) => toggleFilter({ share: String(Math.min(binCount, Math.max(0, Math.round(x)))) }));
  showFigure(figure, getById("histogram"));
  return source;
}

export function drawHistogram({ content: { histogram } }) {
  const binCount = histogram.length - 1;
  const total = sum(histogram);
  const selected = getView().share;
  getById("histogram").hidden = !total;
  getById("histogram").ariaLabel = histogram
    .flatMap((count, index) => (count ? `${formatBin(index, binCount)}: ${formatCount(count, "test")}` : [])).join("; ");
  setChildren("histogram-note", total
    ? `${formatCount(total, "test")} with an error bound, on a log scale. Over 100% fails. Click a bar to list its tests.`
    : "No result was compared with a bound.");
  if (!total) return;
  histogramSource ??= createHistogram(binCount);
  histogramSource.data = {
    x: histogram.map((_, index) => (index < binCount ? index : index + 0.5)),
    top: histogram.map((count) => Math.log1p(count) / Math.log1p(Math.max(...histogram))),
    color: histogram.map((_, index) => getColor(index < binCount ? "neutral-bar" : "bad-bar")),
    label: histogram.map((count) => (count ? formatNumber(count) : "")),
    alpha: histogram.map((_, index) => (!selected || selected === String(index) ? 1 : 0.3)),
  };
}

/** Returns a promise of the Bokeh view, which the caller removes. */
export function drawNodeErrors(element, nodes) {
  const getHeight = (share) => Math.log10(Math.min(MAX_NODE_SHARE, Math.max(1.2 * MIN_NODE_SHARE, share ?? 0)));
  const source = new Bokeh.ColumnDataSource({
    data: {
      x: nodes.map((node) => node.index),
      top: nodes.map((node) => getHeight(node.share)),
      color: nodes.map((node) => getColor(node.isFaulty ? "bad-bar" : "neutral-bar")),
      label: nodes.map((node) => escapeInvisible(`${node.name} (${node.op}): ${node.share === null ? "exact" : formatShare(node.share)}`)),
    },
  });
  const [bottom, top] = [MIN_NODE_SHARE, MAX_NODE_SHARE].map(Math.log10);
  const figure = createFigure({
    height: 190, min_border_top: 8, x_range: [-0.7, nodes.length - 0.3], y_range: [bottom, top], x_axis_label: "node, in execution order",
  });
  const bars = figure.vbar({ x: field("x"), bottom, top: field("top"), width: 0.8, color: field("color"), source });
  figure.add_layout(new Bokeh.Span({ location: 0, dimension: "width", line_dash: "dashed", line_color: getColor("bad-bar") }));
  figure.add_tools(new Bokeh.HoverTool({ tooltips: "@label", mode: "vline", renderers: [bars] }));
  figure.xaxes[0].ticker = new Bokeh.BasicTicker({ min_interval: 1 });
  setTicks(figure.yaxes[0], new Map([[-2, "1%"], [-1, "10%"], [0, "bound"], [1, "10×"], [2, "100×"], [3, "≥1,000×"]]));
  return showFigure(figure, element);
}
