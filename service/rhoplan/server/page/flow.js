// One flow network: a tolerance dial over what it decides, and what each decision costs.

import { infer } from "./api.js";
import { linearAxis, plot } from "./chart.js";
import { clamp, figure, html, legend, note, oneAtATime, percent, problem, rounded, table, whole } from "./dom.js";
import { EFFORT_RAMP, Plane, decisionColour, effortColour, labelColour, rgb } from "./maps.js";

const TOLERANCES = [3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001];
const REFERENCE_STEPS = 256;
const LEGEND_LABELS = 10;

export async function flowPanel(model) {
  const view = new FlowView(model);
  await view.refresh();
  return [view.node];
}

class FlowView {
  #renders = new Map(); // Replies for the present plane.
  #probe = [0.62, 0.38]; // Shares of the maps' width and height.
  #redraw;

  constructor(model) {
    this.model = model;
    this.plane = new Plane(model, 0, Math.min(1, model.input_size - 1));
    const range = { type: "range", min: 0, max: TOLERANCES.length - 1, value: TOLERANCES.indexOf(0.03) };
    this.dial = html("input", { ...range, id: "tolerance", input: () => this.refresh() });
    this.reading = html("strong");
    this.numbers = html("div", { class: "comparison" });
    this.pictures = html("div", { class: "maps" });
    const summary = html(
      "div",
      { class: "summary" },
      html("label", { class: "headline", for: "tolerance" }, this.reading),
      note("The error allowed in each step. Step doubling measures it, by taking a step whole and in halves."),
      this.dial,
      html("div", { class: "ends note" }, html("span", {}, "cheaper"), html("span", {}, "more exact")),
      model.input_size > 2 && this.#axisChoices(),
      this.numbers,
    );
    this.node = html("div", { class: "columns" }, summary, this.pictures);
    const draw = () => this.#draw(TOLERANCES[this.dial.value]).catch((error) => this.#fail(error));
    this.#redraw = oneAtATime(draw, this.node);
  }

  #axisChoices() {
    const change = () => {
      this.plane = new Plane(this.model, ...choices.map((choice) => choice.selectedIndex));
      this.#renders = new Map();
      this.refresh();
    };
    const choices = ["Across", "Up"].map((name, index) => {
      const options = this.model.features.map((feature) => html("option", {}, feature));
      return Object.assign(html("select", { "aria-label": name, change }, options), { selectedIndex: index });
    });
    return [html("div", { class: "ends" }, choices), note("Other features are held at the middle of their range.")];
  }

  refresh() {
    this.reading.textContent = `tol ${TOLERANCES[this.dial.value]}`;
    return this.#redraw();
  }

  #fail(error) {
    this.numbers.replaceChildren(); // They are another tolerance's.
    this.pictures.replaceChildren(problem(error, () => this.refresh()));
  }

  async #draw(tol) {
    const [{ model, plane }, renders, probe] = [this, this.#renders, this.#probe];
    const render = async (key, how) => {
      if (!renders.has(key)) renders.set(key, await infer({ model: model.name, inputs: plane.inputs, ...how }));
      return renders.get(key);
    };
    const reference = await render("reference", { steps: REFERENCE_STEPS });
    const trained = await render("trained", {});
    const adaptive = await render(tol, { tol });
    // A grid of n steps evaluates n + 1 forces.
    const steps = Math.max(1, Math.round(adaptive.compute.field_evaluations / plane.inputs.length) - 1);
    const equal = await render(`${steps} steps`, { steps });
    const traced = await infer({ model: model.name, inputs: [plane.input(...probe)], tol, trace: true });

    const forces = adaptive.results.map((result) => result.field_evaluations);
    const [least, most] = [Math.min(...forces), Math.max(...forces)];
    const move = (next) => {
      this.#probe = next(this.#probe).map((share) => clamp(share, 0, 1));
      this.refresh();
    };
    const map = (name, colours) => plane.picture(name, colours, probe, move);
    const compared = { [`Doubling, tol ${tol}`]: adaptive, "Equal uniform grid": equal, "Trained grid": trained };
    const unfinished = adaptive.results.filter(({ status }) => status !== "ok").length;
    this.numbers.replaceChildren(...comparison(compared, reference));
    if (unfinished) this.numbers.append(note(`${whole(unfinished)} did not finish, and are grey.`));
    const maps = () => [...this.pictures.querySelectorAll("canvas")];
    const focused = maps().indexOf(document.activeElement);
    this.pictures.replaceChildren(
      figure("Decision", labelLegend(model), map("Decision map", adaptive.results.map(decisionColour))),
      figure(
        "Effort, in forces",
        effortLegend(least, most),
        map(
          "Effort map",
          forces.map((count) => effortColour((count - least) / (most - least || 1))),
        ),
      ),
      figure("Step sizes at the ring", stepChart(model, traced.results[0])),
    );
    maps()[focused]?.focus({ preventScroll: true });
  }
}

/** Step doubling beside the plain grids, each judged by the reference's labels. */
function comparison(renders, reference) {
  const count = reference.results.length;
  const agrees = ({ label }, row) => label !== null && label === reference.results[row].label;
  const rows = Object.entries(renders).map(([name, { results, compute }]) => [
    name,
    rounded(compute.field_evaluations / count),
    percent(results.filter(agrees).length / count),
  ]);
  return [
    table(["Render", "Forces", "Agrees"], rows),
    note(`Means over the map's ${whole(count)} inputs, against the labels of ${REFERENCE_STEPS} steps.`),
  ];
}

function labelLegend({ labels }) {
  const key = (label, index) =>
    html("span", {}, html("i", { style: { background: rgb(labelColour(index)) } }), String(label));
  return html(
    "div",
    { class: "legend" },
    labels.slice(0, LEGEND_LABELS).map(key),
    labels.length > LEGEND_LABELS && "…",
  );
}

function effortLegend(least, most) {
  const ramp = html("i", { class: "ramp", style: { background: `linear-gradient(90deg, ${EFFORT_RAMP.map(rgb)})` } });
  return html("div", { class: "legend" }, html("span", {}, whole(least), ramp, whole(most)));
}

function stepChart(model, { trace, label, status, accepted_steps: accepted, rejected_steps: rejected }) {
  const steps = trace.t.slice(1).map((end, index) => [trace.t[index], end]);
  const trainedStep = model.span / model.steps;
  const corners = steps.flatMap(([start, end]) => [start, end].map((x) => ({ x, y: end - start })));
  const chart = plot({
    label: "Step size against time",
    x: linearAxis([0, model.span]),
    y: linearAxis([0, 1.2 * trainedStep, ...corners.map(({ y }) => y)]),
    xTitle: "time in the flow",
    series: { accent: corners },
    level: trainedStep,
  });
  const outcome = status === "ok" ? `Label ${label}` : `Ended as ${status}`;
  return [
    legend({ dashed: "trained grid" }),
    chart,
    note(`${outcome} after ${accepted} half steps and ${rejected} rejections.`),
    note("Click a map, or use the arrow keys on it, to move the ring."),
  ];
}
