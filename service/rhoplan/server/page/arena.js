// A side view of a drone, its goal and what its constraints forbid. Places are [x, z], in metres.

import { contour } from "./contour.js";
import { clamp, onArrows, svg } from "./dom.js";
import { View } from "./view.js";

const KEY_STEP = 0.1; // Of a square.
const TRAIL = 80; // Decisions.
const BODY = "M-.24 0H.24M-.24 0V-.07M.24 0V-.07M-.35-.07H-.13M.13-.07H.35M-.05 0V.05H.05V0"; // Metres.
const LEAST_SCALE = 40; // Pixels a metre, at which the drone is drawn however wide the view.

const isPlace = (place) => place?.every(Number.isFinite);

export class Arena {
  #scene = { goal: [], path: [], regions: [] };
  #trail = [];
  #view = null;
  #dragging = false;
  #shapes = new Map(); // Of the regions, by name. One that is being dragged must stay the same element.

  /** `moveGoal` is given a new x and z, `moveRegion` its parameters and a new place, and `showSquare` the grid's. */
  constructor(moveGoal, moveRegion, showSquare) {
    Object.assign(this, { moveRegion, showSquare });
    this.grid = svg("path", { class: "grid" });
    this.regions = svg("g");
    this.flown = svg("polyline", { class: "line flown" });
    this.predicted = svg("polyline", { class: "line accent predicted" });
    this.aim = svg("path", { class: "level" }); // A goal in x or z alone.
    const target = [svg("circle", { r: 24, class: "reach" }), svg("circle", { r: 10 }), svg("circle", { r: 2 })];
    const grip = this.#grip(
      "goal",
      () => this.#scene.goal,
      (place) => moveGoal(...place),
    );
    this.goal = svg(
      "g",
      { class: "handle goal", visibility: "hidden", ...grip },
      target,
      svg("text", { y: 25 }, "goal"),
    );
    this.drone = svg("path", { class: "drone", d: BODY, transform: "scale(0)" });
    const parts = [this.grid, this.regions, this.aim, this.flown, this.predicted, this.goal, this.drone];
    this.node = svg("svg", { class: "arena", role: "group" }, parts);
    new ResizeObserver(() => this.#draw()).observe(this.node);
  }

  /** Change some of `drone`, `pitch`, `goal`, `path`, `feasible` and `regions`. */
  show(changes) {
    Object.assign(this.#scene, changes);
    const { drone } = this.#scene;
    if (String(this.#trail.at(-1)) !== String(drone)) this.#trail = [...this.#trail, drone].slice(-TRAIL);
    this.#draw();
  }

  clearTrail() {
    this.#trail = [];
    this.#scene.path = [];
  }

  /** The attributes with which an element can be dragged, or moved by the arrow keys. */
  #grip(name, placeOf, move) {
    const moveTo = (place) => move(this.#view.nearest(place).map((value) => Math.round(100 * value) / 100));
    const pointer = ({ clientX, clientY }) => {
      const { left, top } = this.node.getBoundingClientRect();
      return this.#view.metres(clientX - left, clientY - top);
    };
    let offset = [0, 0]; // From the pointer to the place.
    return {
      role: "button",
      tabindex: 0,
      "aria-label": `Move the ${name}`,
      pointerdown: (event) => {
        event.currentTarget.setPointerCapture(event.pointerId);
        this.#dragging = true;
        offset = pointer(event).map((value, axis) => placeOf()[axis] - value);
      },
      pointermove: (event) => {
        if (!event.currentTarget.hasPointerCapture(event.pointerId)) return;
        moveTo(pointer(event).map((value, axis) => value + offset[axis]));
      },
      lostpointercapture: () => (this.#dragging = false),
      touchstart: (event) => event.preventDefault(), // Or a finger would scroll the page.
      keydown: onArrows((right, down) => {
        const [[x, z], step] = [placeOf(), KEY_STEP * this.#view.square];
        moveTo([x + step * right, z - step * down]);
      }),
    };
  }

  #draw() {
    const { width, height } = this.node.getBoundingClientRect();
    const { drone, pitch, goal, path, feasible } = this.#scene;
    if (!width || !drone) return;
    const aim = drone.map((value, axis) => goal[axis] ?? value);
    // The ground must not move under a pointer that is dragging.
    if (!this.#dragging) this.#view = View.holding(width, height, [drone, aim, ...path.filter(isPlace)], this.#view);
    const view = this.#view;
    const points = (places) => places.filter(isPlace).map(view.pixels).join(" ");

    this.grid.setAttribute("d", view.grid);
    this.showSquare(view.square);
    this.#drawRegions();
    this.flown.setAttribute("points", points(this.#trail));
    this.predicted.setAttribute("points", points(path));
    this.predicted.classList.toggle("broken", feasible === false);
    const [right, down] = view.pixels(aim);
    const lines = [`M${right} 0V${height}`, `M0 ${down}H${width}`].filter((_, axis) => goal[axis] !== null);
    this.aim.setAttribute("d", lines.length === 1 ? lines[0] : "");
    this.goal.setAttribute("visibility", isPlace(goal) ? "visible" : "hidden");
    this.goal.setAttribute("transform", `translate(${right} ${down})`);
    const [turn, size] = [(180 * pitch) / Math.PI, Math.max(view.scale, LEAST_SCALE)];
    this.drone.setAttribute("transform", `translate(${view.pixels(drone)}) rotate(${turn}) scale(${size})`);
  }

  #drawRegions() {
    const [view, { regions }] = [this.#view, this.#scene];
    const identity = ({ name, parameters }) => JSON.stringify([name, parameters]);
    for (const [id, { node }] of this.#shapes) {
      if (regions.some((region) => identity(region) === id)) continue;
      if (node.matches(":active")) this.#dragging = false; // A removed element hears of no lost capture.
      node.remove();
      this.#shapes.delete(id);
    }
    for (const region of regions) {
      if (!this.#shapes.has(identity(region))) this.#shapes.set(identity(region), this.#shape(region));
      const shape = Object.assign(this.#shapes.get(identity(region)), { place: region.place });
      const traced = (least) => contour((...at) => region.slack(view.metres(...at)) - least, view.width, view.height);
      const key = [region.key, view.middle, view.scale, view.width, view.height].join();
      const room = Number(region.room.toPrecision(2)); // Or it would be traced again at every decision.
      if (shape.key !== key) this.#fill(shape, traced(0));
      if (shape.key !== key || shape.room !== room) shape.outline.setAttribute("d", room ? traced(room).edge : "");
      Object.assign(shape, { key, room });
    }
  }

  #fill({ area, edge, label }, traced) {
    const [{ width, height }, { middle }] = [this.#view, traced];
    area.setAttribute("d", traced.area);
    edge.setAttribute("d", traced.edge);
    label.setAttribute("visibility", middle ? "visible" : "hidden");
    const half = label.getComputedTextLength() / 2;
    label.setAttribute("x", clamp(middle?.x ?? 0, half, width - half));
    label.setAttribute("y", clamp((middle?.y ?? 0) + 4, 12, height - 4));
  }

  #shape({ name, parameters }) {
    const [area, edge, outline] = ["area", "edge", "room"].map((kind) => svg("path", { class: kind }));
    const label = svg("text", {}, name);
    const shape = { area, edge, label, outline };
    const move = (place) => this.moveRegion(parameters, (shape.place = place));
    const grip = parameters && { class: "region handle", ...this.#grip(name, () => shape.place, move) };
    shape.node = svg("g", { class: "region", ...grip }, area, edge, outline, label);
    this.regions.append(shape.node);
    return shape;
  }
}
