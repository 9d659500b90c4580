// Flying a drone inside its model: each plan's first prediction becomes the next observation.

import { Arena } from "./arena.js";
import { html, listed, note, rounded, update } from "./dom.js";
import { regionsOf } from "./regions.js";
import { columnsOf } from "./task.js";

const IN_FLIGHT =
  "Drag the goal or the mast. The green line is the plan, and constraints forbid what is shaded. A thin line marks " +
  "the room left for the model's error. The drone moves as its model predicts, so this shows the planner, and not " +
  "how right the model is.";

export const canFly = ({ observation, period_s }) =>
  Boolean(period_s) && ["x", "z", "pitch"].every((name) => observation[name]?.length === 0);

export function firstFlight(model) {
  const [start, goal] = [
    { x: -2.2, z: 1.8, pitch: 0, vx: 0, vz: 0, q: 0 },
    { x: 2.2, z: 2.2 },
  ];
  const flat = (known) => columnsOf(model).map(({ name }) => (Object.hasOwn(known, name) ? known[name] : null));
  // With no limit on speed, the whole of the first plan may be at full tilt, which shows nothing of planning.
  const speed = model.observation.vx?.length === 0 ? ["speed: abs(vx) <= 2.5"] : [];
  return {
    now: flat(start).map((value, index) => value ?? model.example_observation[index]),
    goal: flat(goal),
    constraints: ["mast: hypot(x - mx, z - mz) >= radius", ...speed].join("\n"),
    parameters: "mx = -0.6\nmz = 1.8\nradius = 0.6",
  };
}

export class Flight {
  #flying = false;
  #memory = null; // What a controller would carry from one decision to the next, and the state that it leads to.

  /** `submit` has the form read again, and planned for. */
  constructor(model, form, submit) {
    Object.assign(this, { model, form });
    const fly = (asked) => {
      this.#fly(true);
      submit(asked);
    };
    const moveGoal = (x, z) => {
      form.setGoal("x", x);
      form.setGoal("z", z);
      fly();
    };
    const moveRegion = (parameters, place) => {
      parameters.forEach((name, axis) => form.setParameter(name, place[axis]));
      fly();
    };
    const restart = () => {
      form.reset(form.now);
      submit();
    };
    this.remarks = html("span");
    this.square = html("span");
    this.arena = new Arena(moveGoal, moveRegion, (side) => update(this.square, ` A square is ${rounded(side)} m.`));
    const toggle = () => (this.#flying ? this.#fly(false) : fly(true));
    this.toggle = html("button", { class: "primary", click: toggle }, "Fly");
    const buttons = html("div", { class: "tabs" }, this.toggle, html("button", { click: restart }, "Restart"));
    this.node = html("div", { class: "flight" }, this.arena.node, buttons, note(IN_FLIGHT, this.square, this.remarks));
  }

  #fly(on) {
    this.#flying = on;
    this.toggle.textContent = on ? "Pause" : "Fly";
    for (const input of this.form.now) input.readOnly = on;
  }

  abort() {
    this.#fly(false);
    update(this.remarks);
    this.arena.show({ path: [], regions: [] });
  }

  /** Whether it is still flying when the decision that `started` then has had its period. */
  async goesOn(started) {
    const left = started + 1000 * this.model.period_s - performance.now();
    if (this.#flying) await new Promise((resume) => setTimeout(resume, left));
    // Nobody is watching, and each decision is a real request.
    if (document.hidden || !this.node.checkVisibility()) this.#fly(false);
    return this.#flying;
  }

  /** The fields that the flight so far adds to a request from `now`. There are none if the drone was put there. */
  carried(now) {
    return String(this.#memory?.now) === String(now) ? this.#memory.fields : undefined;
  }

  /** Play the reply's first action. Returns the new state. */
  advance(now, request, { predicted_observations: predicted, action, actions, history }) {
    if (!predicted?.[0].every(Number.isFinite)) throw new Error("This plan predicts nothing to fly to.");
    const recent = (rows = [], row) => [...rows, row].slice(-history - 1);
    const fields = {
      history: recent(request.history, now),
      past_actions: recent(request.past_actions, action),
      previous_action: action,
      warm_start: actions.length > 1 ? actions.slice(1) : undefined,
    };
    this.#memory = { now: this.form.observe(predicted[0]), fields };
    return this.#memory.now;
  }

  #placeOf = (flat) => ["x", "z"].map((name) => flat[this.form.place(name)]);

  /** In radians. */
  #pitchOf = (flat) => flat[this.form.place("pitch")] * (this.model.degrees.includes("pitch") ? Math.PI / 180 : 1);

  showTask({ now, goal }) {
    if (!this.carried(now)) {
      this.#memory = null;
      this.arena.clearTrail();
    }
    this.arena.show({ drone: this.#placeOf(now), pitch: this.#pitchOf(now), goal: this.#placeOf(goal) });
  }

  showPlan({ now }, request, reply) {
    const { regions, undrawn } = regionsOf(this.model, request, reply);
    update(this.remarks, undrawn.length > 0 && ` Not drawn: ${listed(undrawn)}.`);
    const path = [now, ...(reply.predicted_observations ?? [])].map(this.#placeOf);
    this.arena.show({ drone: path[0], pitch: this.#pitchOf(now), path, feasible: reply.feasible, regions });
  }
}
