// A side view of a drone, with a goal and a mast that can be dragged. Its units are metres, with z up.

import { clamp, onArrows, svg } from "./dom.js";

const [LEFT, RIGHT, BOTTOM, TOP] = [-3.6, 3.6, 0.4, 3.8];
const KEY_STEP = 0.1;
const TRAIL = 80; // Decisions.

export const SCENE = { start: { x: -2.2, z: 1.8 }, goal: { x: 2.2, z: 2.2 }, mx: -0.6, mz: 1.8, radius: 0.6 };
export const MAST = "mast: hypot(x - mx, z - mz) >= radius";

export const canFly = ({ observation, period_s }) =>
  Boolean(period_s) && ["x", "z", "pitch"].every((name) => observation[name]?.length === 0);

const polyline = (points) =>
  points
    .filter((point) => point.every(Number.isFinite))
    .map(([x, z]) => `${x},${-z}`)
    .join(" ");

export class Arena {
  #trail = [];
  #places = new Map(); // Of the handles.

  /** `moveGoal` and `moveMast` are called with a new x and z. */
  constructor(moveGoal, moveMast) {
    this.flown = svg("polyline", { class: "line flown" });
    this.predicted = svg("polyline", { class: "line accent predicted" });
    this.disc = svg("circle");
    this.mast = this.#handle("mast", moveMast, this.disc);
    const target = [svg("circle", { r: 0.3, class: "reach" }), svg("circle", { r: 0.11 }), svg("circle", { r: 0.02 })];
    this.goal = this.#handle("goal", moveGoal, target);
    const body = "M-.24 0H.24M-.24 0V-.07M.24 0V-.07M-.35-.07H-.13M.13-.07H.35M-.05 0V.05H.05V0";
    this.drone = svg("path", { class: "drone", d: body });
    const metres = (from, to) => Array.from({ length: to - from + 1 }, (_, index) => from + index);
    const grid = [
      ...metres(Math.ceil(LEFT), Math.floor(RIGHT)).map((x) => `M${x} ${-TOP}V${-BOTTOM}`),
      ...metres(Math.ceil(BOTTOM), Math.floor(TOP)).map((z) => `M${LEFT} ${-z}H${RIGHT}`),
    ];
    this.node = svg(
      "svg",
      { class: "arena", viewBox: `${LEFT} ${-TOP} ${RIGHT - LEFT} ${TOP - BOTTOM}`, role: "group" },
      svg("path", { class: "grid", d: grid.join("") }),
      [this.mast, this.flown, this.predicted, this.goal, this.drone],
    );
  }

  #handle(name, move, shape) {
    const moveTo = (x, z) => {
      const place = [clamp(x, LEFT + 0.3, RIGHT - 0.3), clamp(z, BOTTOM + 0.2, TOP - 0.2)];
      const tidy = place.map((value) => Math.round(100 * value) / 100);
      this.#put(handle, tidy);
      move(...tidy);
    };
    const pointer = ({ clientX, clientY }) => {
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.node.getScreenCTM().inverse());
      return [x, -y];
    };
    let grip = [0, 0]; // From the pointer to the handle's middle.
    const events = {
      pointerdown: (event) => {
        handle.setPointerCapture(event.pointerId);
        grip = pointer(event).map((value, axis) => this.#places.get(handle)[axis] - value);
      },
      pointermove: (event) => {
        if (!handle.hasPointerCapture(event.pointerId)) return;
        moveTo(...pointer(event).map((value, axis) => value + grip[axis]));
      },
      touchstart: (event) => event.preventDefault(), // Or a finger would scroll the page.
      keydown: onArrows((right, down) => {
        const [x, z] = this.#places.get(handle);
        moveTo(x + KEY_STEP * right, z - KEY_STEP * down);
      }),
    };
    const label = svg("text", { transform: `translate(0 ${name === "goal" ? -0.2 : 0.04}) scale(0.01)` }, name);
    const about = { role: "button", tabindex: 0, "aria-label": `Move the ${name}` };
    const handle = svg("g", { class: `handle ${name}`, ...about, ...events }, shape, label);
    return handle;
  }

  #put(handle, [x, z]) {
    const placed = Number.isFinite(x) && Number.isFinite(z);
    handle.setAttribute("visibility", placed ? "visible" : "hidden");
    if (!placed) return;
    this.#places.set(handle, [x, z]);
    handle.setAttribute("transform", `translate(${x} ${-z})`);
  }

  showTask(goal, { mx, mz, radius } = {}) {
    this.#put(this.goal, goal);
    this.#put(this.mast, radius > 0 ? [mx, mz] : []);
    this.disc.setAttribute("r", radius > 0 ? radius : 0);
  }

  /** `path` is the predicted (x, z) after each decision. */
  showPlan([x, z], pitch, path, feasible) {
    this.#trail = [...this.#trail, [x, z]].slice(-TRAIL);
    this.flown.setAttribute("points", polyline(this.#trail));
    this.predicted.setAttribute("points", polyline([[x, z], ...path]));
    this.predicted.classList.toggle("broken", feasible === false);
    this.drone.setAttribute("transform", `translate(${x} ${-z}) rotate(${(180 * pitch) / Math.PI})`);
  }

  clearPlan() {
    this.predicted.setAttribute("points", "");
  }

  clearTrail() {
    this.#trail = [];
  }
}
