// The form in which a request to /plan is stated.

import { html, note, prose, table, update } from "./dom.js";
import { PRESETS } from "./words.js";

const MAX_NAME = 60;

/** The flat observation's names, each with the entry that it belongs to. */
export function columnsOf({ observation }) {
  return Object.entries(observation).flatMap(([entry, shape]) => {
    const size = shape.reduce((product, side) => product * side, 1);
    const column = (_, index) => ({ entry, scalar: !shape.length, name: shape.length ? `${entry}[${index}]` : entry });
    return Array.from({ length: size }, column);
  });
}

const short = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(5))) : "");

const linesOf = (area) =>
  area.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** Lines of `name: text`. A line without a name is its own. */
function named(area, title) {
  const pairs = linesOf(area).map((line) => {
    const [, name, text] = /^([^:]+?)\s*:\s*(.*)$/.exec(line) ?? [null, line.slice(0, MAX_NAME), line];
    return [name, text];
  });
  const twice = pairs.find(([name], index) => pairs.findIndex(([other]) => other === name) < index);
  if (twice) throw new Error(`Two ${title} are named “${twice[0]}”.`);
  return pairs;
}

function parameter(line) {
  const [, name, text] = /^(.+?)\s*[:=]\s*\[?(.+?)\]?$/.exec(line) ?? [];
  // A comma without a space could be a decimal one.
  const numbers = text?.split(/,\s+/).map(Number);
  if (!numbers?.every(Number.isFinite)) throw new Error(`“${line}” should be like “a = 0.5”, or “a = 0.5, 0.6”.`);
  return [name, numbers.length > 1 ? numbers : numbers[0]];
}

export class TaskForm {
  /** `submit` is called whenever the task has changed. */
  constructor(model, submit) {
    Object.assign(this, { model, columns: columnsOf(model) });
    const number = (label, placeholder = "") =>
      html("input", { type: "number", step: "any", placeholder, "aria-label": label });
    const area = (id, placeholder) => html("textarea", { id, placeholder, rows: 2, spellcheck: false });
    const first = /^[A-Za-z_]\w*(\[\d+\])?$/.test(this.columns[0].name) ? this.columns[0].name : "observation[0]";
    this.now = this.columns.map(({ name }) => number(`${name} now`));
    this.goal = this.columns.map(({ name }) => number(`${name} goal`, "any"));
    this.costs = area("costs", "effort: 0.1 * action[0]**2");
    this.constraints = area("constraints", `limit: abs(${first}) <= 1`);
    this.parameters = area("parameters", "a = 0.5");
    this.preset = html(
      "select",
      { id: "preset" },
      model.presets.map((name) => html("option", {}, name)),
    );
    this.horizon = html("input", { id: "horizon", type: "number", min: 1, placeholder: model.horizon });

    const meaning = note(prose(PRESETS[this.preset.value]));
    const change = () => {
      update(meaning, prose(PRESETS[this.preset.value]));
      submit();
    };
    const send = (event) => {
      event.preventDefault();
      submit();
    };
    const field = (control, title, hint) =>
      html("div", { class: "field" }, html("label", { for: control.id }, title), hint && note(hint), control);
    const rows = this.columns.map(({ name }, index) => [name, this.now[index], this.goal[index]]);
    this.node = html(
      "form",
      { class: "task", novalidate: "", change, submit: send },
      table(["Observation", "Now", "Goal"], rows),
      model.has_reward && !model.goal && note("With no goal, it pursues the reward that the model learned."),
      field(this.constraints, "Constraints", "must hold at every decision"),
      field(this.costs, "Costs", "are added up over the plan"),
      field(this.parameters, "Parameters", "name numbers for those two"),
      html("div", { class: "ends" }, field(this.preset, "Preset"), field(this.horizon, "Decisions ahead")),
      meaning,
      html("button", { class: "primary" }, "Plan"),
    );

    this.observe(model.example_observation);
    // A model without a task of its own is asked to stay where it is.
    const goal = model.goal ?? (model.has_reward ? [] : model.example_observation.slice(0, 1));
    goal.forEach((value, index) => (this.goal[index].value = model.goal ? (value ?? "") : short(value)));
  }

  observe(values) {
    values.forEach((value, index) => (this.now[index].value = short(value)));
  }

  place = (name) => this.columns.findIndex((column) => column.name === name);

  setGoal(name, value) {
    this.goal[this.place(name)].value = short(value);
  }

  setParameter(name, value) {
    const [lines, line] = [linesOf(this.parameters), `${name} = ${short(value)}`];
    const index = lines.findIndex((each) => each.split(/[\s:=]/)[0] === name);
    this.parameters.value = (index < 0 ? [...lines, line] : lines.with(index, line)).join("\n");
  }

  /** The flat observation and goal, and the request. It throws if something typed cannot be read. */
  read() {
    const [now, goal] = [this.#numbers(this.now, false), this.#numbers(this.goal, true)];
    const [horizon] = this.#numbers([this.horizon], true);
    const filled = (pairs) => (pairs.length ? Object.fromEntries(pairs) : undefined);
    const aimed = JSON.stringify(goal) !== JSON.stringify(this.model.goal) && goal.some((value) => value !== null);
    const request = {
      model: this.model.name,
      observation: this.#keyed(now),
      goal: aimed ? this.#keyed(goal) : undefined,
      constraints: filled(named(this.constraints, "constraints")),
      costs: filled(named(this.costs, "costs")),
      parameters: filled(linesOf(this.parameters).map(parameter)),
      preset: this.preset.value,
      horizon: horizon ?? undefined,
      predict: true,
    };
    return { now, goal, request };
  }

  #numbers(inputs, optional) {
    return inputs.map((input) => {
      if (input.value !== "") return input.valueAsNumber;
      if (optional && !input.validity.badInput) return null;
      throw new Error(`${input.ariaLabel ?? input.labels[0].textContent} needs a number.`);
    });
  }

  /** By the model's names, without the entries that are all null. */
  #keyed(flat) {
    const entries = Map.groupBy(this.columns.keys(), (index) => this.columns[index].entry);
    const given = [...entries].filter(([, places]) => places.some((place) => flat[place] !== null));
    const value = (places) => (this.columns[places[0]].scalar ? flat[places[0]] : places.map((place) => flat[place]));
    return Object.fromEntries(given.map(([entry, places]) => [entry, value(places)]));
  }
}
