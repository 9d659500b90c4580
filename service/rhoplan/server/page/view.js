// The part of the world that the arena shows. Metres have z up, and pixels y down.

import { clamp } from "./dom.js";

const HOME = [
  [-3.4, 0.6],
  [3.4, 3.6],
];
const EDGE = 14; // Pixels, within which a point is as good as out of view.
const SLACK = 1.4; // A view that had to move leaves this much room, so that it need not move at every decision.
const LEAST_SQUARE = 30; // Pixels.

export class View {
  /** The closest view of `places`, times `slack`, that is no closer than home's. */
  constructor(width, height, places = HOME, slack = 1) {
    const [xs, zs] = [0, 1].map((axis) => places.map((place) => place[axis]));
    const span = (values, axis) =>
      Math.max(slack * (Math.max(...values) - Math.min(...values)), HOME[1][axis] - HOME[0][axis]);
    this.middle = [xs, zs].map((values) => (Math.min(...values) + Math.max(...values)) / 2);
    this.scale = Math.min((width - 2 * EDGE) / span(xs, 0), (height - 2 * EDGE) / span(zs, 1)); // Pixels a metre.
    Object.assign(this, { width, height });
  }

  /** A view that holds `places`: home if that does, or else `last` unless it is now much too wide. */
  static holding(width, height, places, last) {
    const fitted = new View(width, height, places, SLACK);
    const steady = last?.width === width && last.height === height && 2 * last.scale > fitted.scale;
    return [new View(width, height), steady && last].find((view) => view && view.holds(places)) ?? fitted;
  }

  pixels = ([x, z]) => [
    this.width / 2 + (x - this.middle[0]) * this.scale,
    this.height / 2 - (z - this.middle[1]) * this.scale,
  ];

  metres = (right, down) => [
    this.middle[0] + (right - this.width / 2) / this.scale,
    this.middle[1] - (down - this.height / 2) / this.scale,
  ];

  holds(places) {
    const inside = ([right, down]) => Math.min(right, down, this.width - right, this.height - down) >= EDGE;
    return places.map(this.pixels).every(inside);
  }

  /** The nearest place that is well in view. */
  nearest(place) {
    const [[left, top], [right, bottom]] = [
      this.metres(2 * EDGE, 2 * EDGE),
      this.metres(this.width - 2 * EDGE, this.height - 2 * EDGE),
    ];
    return [clamp(place[0], left, right), clamp(place[1], bottom, top)];
  }

  /** The side of the grid's squares, in metres. */
  get square() {
    return 10 ** Math.max(Math.ceil(Math.log10(LEAST_SQUARE / this.scale)), 0);
  }

  /** The grid, as an SVG path. */
  get grid() {
    const [origin, step] = [this.pixels([0, 0]), this.square * this.scale];
    const lines = (from, length) =>
      Array.from({ length: Math.ceil(length / step) + 1 }, (_, index) => (from % step) + index * step);
    const upright = lines(origin[0], this.width).map((right) => `M${right} 0V${this.height}`);
    return [...upright, ...lines(origin[1], this.height).map((down) => `M0 ${down}H${this.width}`)].join("");
  }
}
