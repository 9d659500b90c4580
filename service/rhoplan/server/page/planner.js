// The planning panel: state a task, and see the plan.

import { plan } from "./api.js";
import { html, note, oneAtATime, problem, update, warning } from "./dom.js";
import { Flight, canFly, firstFlight } from "./flight.js";
import { action, cautions, figures, paths } from "./outcome.js";
import { Snippets } from "./snippets.js";
import { TaskForm } from "./task.js";
import { CONTROL, FAILED_CHECK } from "./words.js";

const PATIENCE_MS = 300; // A quicker reply replaces the last with no flicker.

export async function planPanel(model) {
  const { meaning } = CONTROL[model.controls];
  const control = model.controls === false ? warning(meaning) : note(meaning);
  return [
    html("div", { class: "headline" }, html("h3", { class: "title" }, "Try a plan"), control),
    model.checked === false && warning(FAILED_CHECK),
    new Planner(model).node,
  ];
}

class Planner {
  #task = null; // The form as it was when an edit was last finished, or null if it could not be read then.
  #asked = false; // Whether the user asked for that task's plan, and so waits to be shown a mistake in it.
  #replan;

  constructor(model) {
    this.model = model;
    const submit = (asked = false) => this.#submit(asked);
    this.form = new TaskForm(model, submit, canFly(model) ? firstFlight(model) : undefined);
    this.flight = canFly(model) ? new Flight(model, this.form, submit) : null;
    this.snippets = new Snippets();
    for (const part of ["trouble", "cautions", "action", "paths", "figures"]) this[part] = html("div", { class: part });

    const reset = () => {
      this.form.reset();
      submit();
    };
    const answer = html(
      "div",
      { class: "answer" },
      html("button", { class: "primary", form: this.form.node.id }, "Plan"),
      html("button", { click: reset, title: "Back to the first task" }, "Reset"),
      html(
        "div",
        { class: "verdict" },
        html("p", { class: "waiting" }, "Planning…"),
        this.trouble,
        this.action,
        this.cautions,
      ),
    );
    const caption = html("h3", {}, "Predicted path (green; a goal is dashed) and planned actions (blue)");
    const result = html("div", { class: "result" }, caption, this.paths, this.figures, this.snippets.node);
    this.node = html("div", { class: "planner" }, this.flight?.node, this.form.node, result, answer);
    this.#replan = oneAtATime(() => this.#decide(), this.figures);
    submit();
  }

  #submit(asked) {
    this.#asked = asked;
    try {
      this.#task = this.form.read();
    } catch (error) {
      this.#task = null;
      this.snippets.show(null);
      return this.#fail(error);
    }
    this.#start();
  }

  #start() {
    this.form.mark([]);
    this.trouble.replaceChildren();
    this.snippets.show(this.#request(this.#task));
    this.flight?.showTask(this.#task);
    this.#replan();
  }

  #request = (task) => ({ ...this.form.request(task), ...this.flight?.carried(task.now) });

  /** One plan; and in flight, one after another, each from the state that the last predicted. */
  async #decide() {
    while (this.#task) {
      const [task, started] = [this.#task, performance.now()];
      try {
        const request = this.#request(task);
        this.snippets.show(request);
        const reply = await this.#send(request);
        if (!this.#task) return;
        this.#show(task, request, reply);
        if (!(await this.flight?.goesOn(started))) return;
        // An edit since then counts from the next decision, unless it moved the drone.
        if (String(this.#task?.now) === String(task.now)) {
          this.#task = { ...this.#task, now: this.flight.advance(task.now, request, reply) };
        }
      } catch (error) {
        if (task === this.#task) return this.#fail(error);
      }
    }
  }

  async #send(request) {
    const timer = setTimeout(() => {
      this.node.classList.add("late");
      this.form.showHorizon(null);
    }, PATIENCE_MS);
    try {
      return await plan(request);
    } finally {
      clearTimeout(timer);
      this.node.classList.remove("late");
    }
  }

  #show(task, request, reply) {
    this.form.showHorizon(request.horizon ? null : reply.settings.horizon);
    update(this.action, action(this.model, reply));
    update(this.cautions, cautions(reply));
    update(this.paths, paths(this.model, task.now, task.goal, reply));
    update(this.figures, figures(this.model, reply));
    this.flight?.showPlan(task, request, reply);
  }

  /** The last plan is taken away, since it answers another request. */
  #fail(error) {
    this.flight?.abort();
    this.form.showHorizon(null);
    for (const part of [this.action, this.cautions, this.paths, this.figures]) part.replaceChildren();
    // Too much work names no field, and of this form's only the horizon adds much.
    const [first] = this.form.mark(error.status === 413 ? ["/horizon"] : (error.pointers ?? []));
    this.trouble.replaceChildren(problem(error, first ? null : () => this.#start()));
    if (!first || !this.#asked) return;
    first.focus({ preventScroll: true });
    first.scrollIntoView({ block: "nearest" });
  }
}
