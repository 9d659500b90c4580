// The planning panel: state a task, and see the plan. A drone can also be flown, inside its model.

import { plan } from "./api.js";
import { Arena, MAST, SCENE, canFly } from "./arena.js";
import { html, note, oneAtATime, problem, update, warning } from "./dom.js";
import { cautions, figures, paths } from "./outcome.js";
import { Snippets } from "./snippets.js";
import { TaskForm } from "./task.js";

const DOES_NOT_CONTROL =
  "This model does not control its task: in its simulator, its plans were not shown to beat not planning.";
const IN_FLIGHT =
  "Drag the goal or the mast. The green line is the plan. The drone moves as its model predicts, " +
  "so this shows the planner, and not how right the model is. A square is 1 m.";

export async function planPanel(model) {
  const panel = new Planner(model);
  await panel.replan();
  const title = html("h3", { class: "title" }, "Try a plan");
  return [title, model.controls === false && warning(DOES_NOT_CONTROL), panel.node];
}

class Planner {
  #flying = false;
  #memory = null; // What a controller would carry from one decision to the next, and the state that it leads to.

  constructor(model) {
    this.model = model;
    this.form = new TaskForm(model, () => this.replan());
    this.snippets = new Snippets();
    [this.trouble, this.cautions, this.paths, this.figures] = ["trouble", "cautions", "paths", "figures"].map((kind) =>
      html("div", { class: kind }),
    );
    const caption = html("h3", {}, "Predicted path (green; a goal is dashed) and planned actions (blue)");
    const flight = canFly(model) && this.#setUpFlight();
    const result = [flight, this.trouble, this.cautions, caption, this.paths, this.figures, this.snippets.node];
    this.node = html("div", { class: "planner" }, this.form.node, html("div", { class: "result" }, result));
    this.replan = oneAtATime(this.figures, () => this.#decide().catch((error) => this.#fail(error)));
  }

  #setUpFlight() {
    const { form } = this;
    const mover = (set, across, up) => (x, z) => {
      set.call(form, across, x);
      set.call(form, up, z);
      this.#fly(true);
    };
    this.arena = new Arena(mover(form.setGoal, "x", "z"), mover(form.setParameter, "mx", "mz"));
    for (const { name } of form.columns) form.setGoal(name, SCENE.goal[name]);
    for (const name of ["mx", "mz", "radius"]) form.setParameter(name, SCENE[name]);
    form.constraints.value = MAST;
    form.parameters.rows = 3;
    const resting = { ...SCENE.start, pitch: 0, vx: 0, vz: 0, q: 0 };
    const start = form.columns.map(({ name }, index) => resting[name] ?? this.model.example_observation[index]);
    form.observe(start);
    const restart = () => {
      this.#memory = null;
      form.observe(start);
      this.replan();
    };
    this.toggle = html("button", { class: "primary", click: () => this.#fly(!this.#flying) }, "Fly");
    const buttons = html("div", { class: "tabs" }, this.toggle, html("button", { click: restart }, "Restart"));
    return html("div", { class: "flight" }, this.arena.node, buttons, note(IN_FLIGHT));
  }

  #fly(on) {
    const starting = on && !this.#flying;
    this.#flying = on;
    this.toggle.textContent = on ? "Pause" : "Fly";
    for (const input of this.form.now) input.readOnly = on;
    if (starting) this.replan();
  }

  /** One plan; and in flight, one after another, each from the state that the last predicted. */
  async #decide() {
    do {
      const due = performance.now() + 1000 * this.model.period_s;
      const { now, goal, request } = this.form.read();
      const carried = this.#memory?.now.every((value, index) => value === now[index]) ? this.#memory : null;
      if (!carried) this.arena?.clearTrail();
      this.arena?.showTask(this.#placeOf(goal), request.constraints?.mast && request.parameters);
      Object.assign(request, carried?.fields);
      this.snippets.show(request);
      const reply = await plan(request);
      this.#show(now, goal, reply);
      if (this.#flying) await new Promise((resume) => setTimeout(resume, due - performance.now()));
      // Nobody is watching, and each decision is a real request.
      if (this.#flying && (document.hidden || !this.node.isConnected)) this.#fly(false);
      const restarted = this.form.now.some((input, index) => input.valueAsNumber !== now[index]);
      if (this.#flying && !restarted) this.#advance(now, carried, reply);
    } while (this.#flying);
  }

  #advance(now, carried, { predicted_observations: predicted, action, actions, history }) {
    if (!predicted?.[0].every(Number.isFinite)) throw new Error("This plan predicts nothing to fly to.");
    this.form.observe(predicted[0]);
    const recent = (rows = [], row) => [...rows, row].slice(-history - 1);
    const fields = {
      history: recent(carried?.fields.history, now),
      past_actions: recent(carried?.fields.past_actions, action),
      previous_action: action,
      warm_start: actions.length > 1 ? actions.slice(1) : undefined,
    };
    this.#memory = { now: this.form.now.map((input) => input.valueAsNumber), fields };
  }

  #placeOf = (flat) => ["x", "z"].map((name) => flat[this.form.place(name)]);

  #show(now, goal, reply) {
    this.trouble.replaceChildren();
    update(this.cautions, cautions(reply));
    update(this.paths, paths(this.model, now, goal, reply));
    update(this.figures, figures(this.model, reply));
    const path = this.arena && (reply.predicted_observations ?? []).map(this.#placeOf);
    this.arena?.showPlan(this.#placeOf(now), now[this.form.place("pitch")], path, reply.feasible);
  }

  /** The last plan is taken away, since it answers another request. */
  #fail(error) {
    if (this.#flying) this.#fly(false);
    for (const part of [this.cautions, this.paths, this.figures]) part.replaceChildren();
    this.arena?.clearPlan();
    this.trouble.replaceChildren(problem(error, () => this.replan()));
  }
}
