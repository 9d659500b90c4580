// Small SVG charts. Colours come from page.css, by class.

import { clamp, compact, html, percent, sum, svg } from "./dom.js";

const MARGIN = { left: 44, right: 14, top: 12, bottom: 36 };

/** An axis that covers `values` and ends on round numbers. */
export function linearAxis(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = (most - least || Math.abs(most) || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const first = Math.floor(least / step);
  const count = Math.max(Math.ceil(most / step) - first, 1);
  return tickAxis(Array.from({ length: count + 1 }, (_, index) => (first + index) * step));
}

export function tickAxis(ticks) {
  return { ticks, share: (value) => (value - ticks[0]) / (ticks.at(-1) - ticks[0]) };
}

export function logAxis(values) {
  const [low, high] = [Math.min(...values) / 1.5, Math.max(...values) * 1.5];
  const ticks = [];
  for (let power = 10 ** Math.floor(Math.log10(low)); power <= high; power *= 10) ticks.push(power, 3 * power);
  return {
    ticks: ticks.filter((tick) => low <= tick && tick <= high),
    share: (value) => Math.log(value / low) / Math.log(high / low),
  };
}

export class Chart {
  /** `gutter` is room on the right for the names of levels, where points would cover them inside. */
  constructor({ x, y, xTitle, label, width = 400, height = 250, gutter = 0, yText = compact }) {
    Object.assign(this, { left: MARGIN.left, right: width - MARGIN.right - gutter, gutter });
    const bottom = height - MARGIN.bottom;
    this.x = (value) => this.left + x.share(value) * (this.right - this.left);
    this.y = (value) => bottom - y.share(value) * (bottom - MARGIN.top);
    this.node = svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
      y.ticks.map((tick) => [
        this.#across(tick, "grid"),
        svg("text", { x: this.left - 8, y: this.y(tick) + 4, "text-anchor": "end" }, yText(tick)),
      ]),
      x.ticks.map((tick) => svg("text", { x: this.x(tick), y: bottom + 16, "text-anchor": "middle" }, compact(tick))),
      svg("text", { x: (this.left + this.right) / 2, y: height - 3, "text-anchor": "middle" }, xTitle),
    );
  }

  #across(y, kind) {
    return svg("line", { class: kind, x1: this.left, x2: this.right, y1: this.y(y), y2: this.y(y) });
  }

  /** A dashed level, named in the gutter, or else over its right end or `below` it. */
  level(y, name, below = false) {
    const place = this.gutter
      ? { x: this.right + 6, y: this.y(y) + 4 }
      : { x: this.right, y: this.y(y) + (below ? 13 : -5), "text-anchor": "end" };
    this.node.append(this.#across(y, "level"), svg("text", { class: "halo", ...place }, name));
  }

  line(points, kind) {
    const path = points.map(([x, y]) => `${this.x(x)},${this.y(y)}`).join(" ");
    this.node.append(svg("polyline", { class: `line ${kind}`, points: path }));
  }

  dot(x, y, kind, tip, radius = 3.5) {
    const place = { cx: this.x(x), cy: this.y(y), r: radius };
    this.node.append(svg("circle", { class: `dot ${kind}`, ...place }, svg("title", {}, tip)));
  }

  /** A ring around a point, named above it or `below`. */
  mark(x, y, name, below = false) {
    const room = 3.5 * name.length; // About half its width.
    const middle = clamp(this.x(x), room, this.right + this.gutter + MARGIN.right - room);
    const place = { x: middle, y: this.y(y) + (below ? 21 : -12), "text-anchor": "middle" };
    this.node.append(
      svg("circle", { class: "ring", cx: this.x(x), cy: this.y(y), r: 7 }),
      svg("text", { class: "halo strong", ...place }, name),
    );
  }
}

export function sparkline(values) {
  const most = Math.max(...values, 1e-9);
  const x = (index) => (100 * index) / Math.max(values.length - 1, 1);
  const points = values.map((value, index) => `${x(index)},${29 - (27 * value) / most}`).join(" ");
  return svg(
    "svg",
    { class: "sparkline", viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: `0,30 ${points} ${x(Math.max(values.length - 1, 0))},30` }),
    svg("polyline", { class: "line accent", points }),
  );
}

/** One quantity over a plan's decisions, with no axes. `level` is its goal, if it has one. */
export function trace(values, level) {
  const shown = [...values, level].filter(Number.isFinite);
  const [least, most] = [Math.min(...shown), Math.max(...shown)];
  const y = (value) => (most > least ? 28 - (26 * (value - least)) / (most - least) : 15);
  const steps = values.length > 1 ? values : [...values, ...values];
  const place = (value, index) => (Number.isFinite(value) ? [`${(100 * index) / (steps.length - 1)},${y(value)}`] : []);
  return svg(
    "svg",
    { class: "sparkline", viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polyline", { class: "line", points: steps.flatMap(place).join(" ") }),
    Number.isFinite(level) && svg("line", { class: "level", x1: 0, x2: 100, y1: y(level), y2: y(level) }),
  );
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
