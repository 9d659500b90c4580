// A plane through a flow network's inputs, and its pictures.

import { html, onArrows, rounded } from "./dom.js";

const MAX_SIDE = 72;
const KEY_STEP = 0.04; // Of a map's side.
const MAX_NUMBERS = 150_000; // In one request, which keeps a wide model's body under the server's limit.

const GREY = [140, 140, 140];
const LABEL_COLOURS = [
  [72, 136, 214],
  [240, 160, 75],
  [82, 176, 132],
  [217, 98, 112],
  [150, 120, 206],
  [160, 118, 92],
  [226, 143, 196],
  [96, 190, 206],
  [190, 190, 80],
  [70, 84, 120],
];
export const EFFORT_RAMP = [
  [20, 24, 62],
  [44, 82, 140],
  [26, 150, 138],
  [140, 208, 98],
  [252, 238, 130],
];

export const rgb = (colour) => `rgb(${colour})`;

export const labelColour = (index) => LABEL_COLOURS[index % LABEL_COLOURS.length];

const blend = (from, to, share) => from.map((value, channel) => value + share * (to[channel] - value));

/** The label's colour, paler where the runner-up is close. */
export function decisionColour({ probabilities }) {
  if (!probabilities) return GREY;
  const [best, second] = probabilities.toSorted((a, b) => b - a);
  return blend([255, 255, 255], labelColour(probabilities.indexOf(best)), 0.3 + 0.7 * (best - second));
}

export function effortColour(share) {
  const place = share * (EFFORT_RAMP.length - 1);
  const stop = Math.min(Math.floor(place), EFFORT_RAMP.length - 2);
  return blend(EFFORT_RAMP[stop], EFFORT_RAMP[stop + 1], place - stop);
}

export class Plane {
  /** `across` and `up` are positions in the model's features. If they are the same, the map is a strip. */
  constructor(model, across, up) {
    Object.assign(this, { model, across, up });
    const side = (this.side = Math.min(MAX_SIDE, Math.floor(Math.sqrt(MAX_NUMBERS / model.input_size))));
    this.inputs = Array.from({ length: side * side }, (_, cell) =>
      this.input(((cell % side) + 0.5) / side, (Math.floor(cell / side) + 0.5) / side),
    );
  }

  /** The input at these shares of the picture's width and height, from its top left. */
  input(right, down) {
    const { input_low: low, input_high: high } = this.model;
    const share = (feature) => (feature === this.across ? right : feature === this.up ? 1 - down : 0.5);
    return low.map((least, feature) => least + share(feature) * (high[feature] - least));
  }

  /** `colours` has one for each of `inputs`. `move` is given a function from the ring's place to its next. */
  picture(name, colours, [right, down], move) {
    const click = ({ offsetX, offsetY }) => move(() => [offsetX / canvas.clientWidth, offsetY / canvas.clientHeight]);
    const keydown = onArrows((across, along) => move(([x, y]) => [x + KEY_STEP * across, y + KEY_STEP * along]));
    const size = { width: this.side, height: this.side };
    const canvas = html("canvas", { ...size, role: "img", "aria-label": name, tabindex: 0, click, keydown });
    const pixels = Uint8ClampedArray.from(colours.flatMap((colour) => [...colour, 255]));
    canvas.getContext("2d").putImageData(new ImageData(pixels, this.side), 0, 0);
    const ring = html("i", { class: "probe", style: { left: `${100 * right}%`, top: `${100 * down}%` } });
    const { features, input_low: low, input_high: high } = this.model;
    const range = (feature) => `${features[feature]} ${rounded(low[feature])} to ${rounded(high[feature])}`;
    const ranges = `→ ${range(this.across)}${this.up === this.across ? "" : `  ↑ ${range(this.up)}`}`;
    return [html("div", { class: "map" }, canvas, ring), html("p", { class: "note ranges" }, ranges)];
  }
}
