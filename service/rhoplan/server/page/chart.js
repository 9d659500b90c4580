// The page's charts, drawn by Chartist. Colours come from page.css, by class.

import { clamp, compact, html, percent, sum } from "./dom.js";
import * as chartist from "./vendor/chartist-2.4.0.min.js";

const { autoScaleAxis, axisGrid, axisLabels, cartesianAxes, fixedScaleAxis, line, node } = chartist;

const NAME_LANE = 22; // Pixels above the plot.
const LETTER = 8; // Pixels, at most, in a point's name.

/** Chartist draws at the element's own size, so text does not shrink with the screen. It listens until destroyed. */
class Canvas extends HTMLElement {
  connectedCallback() {
    this.drawn = chartist.chart(this, this.config);
  }

  disconnectedCallback() {
    this.drawn.destroy();
  }
}
customElements.define("rhoplan-chart", Canvas);

const ends = (values) => ({ low: Math.min(...values), high: Math.max(...values) });

/** An axis that covers `values` and ends on round numbers. */
export const linearAxis = (values, text = compact) => ({
  type: autoScaleAxis(),
  ...ends(values),
  labelTransform: text,
});

export const tickAxis = (ticks) => ({ type: fixedScaleAxis(), ...ends(ticks), ticks });

/** For points that are given as logarithms to base 10, as `powers` are. */
export function logAxis(powers) {
  const { low, high } = ends(powers);
  const count = Math.ceil(high) - Math.floor(low) + 1;
  const decades = Array.from({ length: count }, (_, index) => Math.floor(low) + index);
  const ticks = decades.flatMap((power) => (count > 4 ? [power] : [power, power + Math.log10(3)]));
  const range = { low: low - 0.25, high: high + 0.25 };
  return {
    type: fixedScaleAxis(),
    ...range,
    ticks: ticks.filter((tick) => range.low <= tick && tick <= range.high),
    labelTransform: (power) => compact(10 ** power),
  };
}

/** A layer of `draw(area, place)`'s nodes, where `place` gives a point in pixels. */
const layer = (type, draw) => ({
  type,
  coordinates: ["cartesian"],
  series: [],
  compose: ({ area, axes }) =>
    draw(area, (point) => [area.x1 + axes.x.project(point), area.y1 - axes.y.project(point)]),
});

const levelLayer = (level) =>
  layer("level", ({ x1, x2 }, place) => {
    const [, y] = place({ x: 0, y: level });
    return Number.isFinite(level) ? [node("line", { x1, x2, y1: y, y2: y }, "level")] : [];
  });

/** Rings, named in a lane above the plot, where a name covers no point and can move aside for another. */
const nameLayer = (points) =>
  layer("names", (area, place) => {
    const names = points
      .toSorted((a, b) => a.x - b.x)
      .map((point) => ({ text: point.name, at: place(point), half: (LETTER * (point.name.length + 1)) / 2 }));
    let edge = 0;
    for (const name of names) edge = (name.x = Math.max(name.at[0], edge + name.half)) + name.half;
    edge = area.x2;
    for (const name of names.toReversed()) edge = (name.x = Math.min(name.x, edge - name.half)) - name.half;
    return names.flatMap(({ text, x, at: [cx, cy] }) => [
      node("path", { d: `M${x} ${area.y2 - 9}L${cx} ${area.y2}V${clamp(cy - 7, area.y2, cy)}` }, "leader"),
      node("circle", { cx, cy, r: 7 }, "ring"),
      node("text", { x, y: area.y2 - 13, "text-anchor": "middle" }, "strong").text(text),
    ]);
  });

/** A tick's label is centred under it. Points with a tip are dots, which show it, and the rest only bend their line. */
function restyle(drawn) {
  if (drawn.role === "label" && drawn.ctx.axis.dimension === "x") return drawn.attr({ "text-anchor": "middle" });
  if (drawn.role !== "point") return undefined;
  const { x, y, series, valueIndex } = drawn.ctx;
  const { tip } = series.data[valueIndex];
  return tip ? node("circle", { cx: x, cy: y, r: 3.5 }, "dot").append(node("title").text(tip)) : null;
}

/** `series` maps a class to its points, each {x, y, tip}. `level` is dashed, and `named` are {x, y, name}. */
export function plot({ label, x, y, xTitle, series, joined = true, level, named = [] }) {
  const config = {
    data: { series: Object.entries(series).map(([className, data]) => ({ className, data })) },
    axes: cartesianAxes({
      x: { offset: 24, scaleMinSpace: 40, showGrid: false, labelOffset: { x: 0, y: 4 }, ...x },
      y: { offset: 54, scaleMinSpace: 28, labelOffset: { x: 0, y: 6 }, ...y },
    }),
    padding: { top: 12 + NAME_LANE * (named.length > 0), right: 14, bottom: 0, left: 0 },
    labels: "svg",
    layers: [
      axisGrid(),
      levelLayer(level),
      nameLayer(named),
      line({ lineSmooth: false, showLine: joined }),
      axisLabels(),
    ],
    on: { compose: restyle },
  };
  const canvas = Object.assign(html("rhoplan-chart", { class: "chart", role: "img", "aria-label": label }), { config });
  return [canvas, html("p", { class: "note axis" }, xTitle)];
}

/**
 * One quantity over time, with no axes, stretched to its box. `level` is dashed, and `spread` is shaded to each side.
 * A `filled` one rises from 0, and a `stepped` one holds each value until the next.
 */
export function sparkline(values, { level, spread, filled = false, stepped = false } = {}) {
  const [under, over] = [-1, 1].map((sign) => spread?.map((width, index) => values[index] + sign * width) ?? []);
  const { low, high } = ends([...values, ...under, ...over, level, filled ? 0 : null].filter(Number.isFinite));
  const range = high > low ? { low, high } : filled ? { low: 0, high: 1 } : { low: low - 1, high: high + 1 };
  const steps = values.length > 1 ? values : [...values, ...values];
  const config = {
    data: { series: [steps] },
    axes: cartesianAxes({
      x: { type: chartist.stepAxis(), stretch: true, offset: 0 },
      y: { type: fixedScaleAxis(), ...range, offset: 0 },
    }),
    padding: { top: 2, right: 0, bottom: 2, left: 0 },
    className: "sparkline",
    layers: [
      ...(spread ? [chartist.band({ low: under, high: over, lineSmooth: false })] : []),
      line({ lineSmooth: stepped && chartist.Interpolation.step(), showPoint: false, showArea: filled }),
      levelLayer(level),
    ],
  };
  const scene = chartist.toScene(config, { width: 100, height: 30 });
  const stretched = { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" };
  return chartist.renderElement(scene.attr(stretched), document);
}

/** Predictor calls by the depth at which they ended, as one bar that darkens with depth. */
export function exitMix(calls, deepest) {
  const total = sum(Object.values(calls));
  const parts = Object.entries(calls).filter(([, count]) => count > 0);
  const part = ([depth, count]) => {
    const strength = depth / deepest;
    const attributes = {
      class: strength > 0.6 ? "deep" : "",
      title: `${percent(count / total)} of calls end at depth ${depth}`,
      style: {
        flexGrow: count / total,
        background: `color-mix(in srgb, var(--accent) ${100 * strength}%, var(--card))`,
      },
    };
    return html("span", attributes, count / total > 0.08 && depth);
  };
  return html("div", { class: "mix" }, parts.map(part));
}
