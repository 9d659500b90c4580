// The form in which a request to /plan is stated. Each field's name is its JSON pointer in the request.

import { Refused } from "./api.js";
import { html, note, prose, table, update } from "./dom.js";
import { Draft } from "./draft.js";
import * as typed from "./typed.js";
import { PRESETS } from "./words.js";

const HORIZON = "Decisions ahead";
const ANGLES = ["roll", "pitch", "yaw", "tilt"]; // Of a quaternion, which a goal may give in its place.

/** The flat observation's names, each with the entry that it belongs to and its place in that. */
export function columnsOf({ observation }) {
  return Object.entries(observation).flatMap(([entry, shape]) => {
    const size = shape.reduce((product, side) => product * side, 1);
    const scalar = !shape.length;
    return Array.from({ length: size }, (_, at) => ({ entry, at, scalar, name: scalar ? entry : `${entry}[${at}]` }));
  });
}

const pointer = (...parts) => parts.map((part) => `/${part}`.replaceAll("~", "~0").replace(/(?<!^)\//g, "~1")).join("");

/** The task that a model starts with. One without a task of its own is asked to stay where it is. */
function ownTask(model) {
  const { example_observation: now, goal, has_reward: rewarded, quaternion } = model;
  const held = columnsOf(model).findIndex(({ name }) => !quaternion?.includes(name)); // A part of one is no goal.
  const still = now.map((value, index) => (index === held || held < 0 ? Number(typed.short(value)) : null));
  return { now, goal: goal ?? (rewarded ? [] : still) };
}

export class TaskForm {
  /** `submit` is called when an edit is finished, with true if it was asked for. `start` is the first task. */
  constructor(model, submit, start = ownTask(model)) {
    Object.assign(this, { model, columns: columnsOf(model), draft: new Draft(model.name) });
    const input = (name, value, more) => html("input", { name, value, autocomplete: "off", ...more });
    const area = (id, placeholder) => {
      const text = start[id] ?? "";
      const rows = Math.max(typed.linesOf(text).length, 2);
      return html("textarea", { id, name: pointer(id), placeholder, rows, spellcheck: false }, text);
    };
    const first = /^[A-Za-z_]\w*(\[\d+\])?$/.test(this.columns[0].name) ? this.columns[0].name : "observation[0]";
    this.now = this.columns.map(({ entry, at, name }, index) =>
      input(pointer("observation", entry, at), typed.short(start.now[index]), { "aria-label": `${name} now` }),
    );
    this.goal = this.columns.map(({ entry, at, name }, index) =>
      input(pointer("goal", entry, at), start.goal[index] ?? "", { "aria-label": `${name} goal`, placeholder: "any" }),
    );
    const angles = model.quaternion ? ANGLES.filter((name) => !Object.hasOwn(model.observation, name)) : [];
    this.angles = angles.map((name) => [
      name,
      input(pointer("goal", name), "", { "aria-label": `${name} goal`, placeholder: "any" }),
    ]);
    this.disturbances = model.disturbance_names.map((name, index) => [
      name,
      input(pointer("disturbances", name), typed.short(model.example_disturbances[index]), { "aria-label": name }),
    ]);
    this.costs = area("costs", "effort: 0.1 * action[0]**2");
    this.constraints = area("constraints", `limit: abs(${first}) <= 1`);
    this.parameters = area("parameters", "a = 0.5");
    const options = model.presets.map((name) => html("option", {}, name));
    this.preset = html("select", { id: "preset", name: "/preset" }, options);
    this.horizon = input("/horizon", "", { id: "horizon", inputmode: "numeric", "aria-label": HORIZON });
    this.meaning = note();

    const events = {
      input: ({ target }) => this.draft.set(target.name, target.value),
      change: () => submit(false),
      keydown: ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && submit(true),
      submit: (event) => {
        event.preventDefault();
        submit(true);
      },
    };
    const field = (control, title, hint) =>
      html("div", { class: "field" }, html("label", { for: control.id }, title), hint && note(hint), control);
    const rows = this.columns.map(({ name }, index) => [name, this.now[index], this.goal[index]]);
    this.node = html(
      "form",
      { id: "task", class: "task", novalidate: "", ...events },
      table(["Observation", "Now", "Goal"], [...rows, ...this.angles.map(([name, goal]) => [name, "", goal])]),
      this.disturbances.length > 0 &&
        html("div", { class: "disturbances" }, table(["Disturbance", "Now, and any forecast"], this.disturbances)),
      model.has_reward && !model.goal && note("With no goal, it pursues the reward that the model learned."),
      field(this.constraints, "Constraints", "must hold at every decision"),
      field(this.costs, "Costs", "are added up over the plan"),
      field(this.parameters, "Parameters", "name numbers for those two"),
      html("div", { class: "ends" }, field(this.preset, "Preset"), field(this.horizon, HORIZON)),
      this.meaning,
    );
    this.fields = [...this.node.elements];
    for (const each of this.fields) each.value = this.draft.get(each.name) ?? each.value;
    this.preset.value ||= model.presets[0]; // The draft's may be one that this version of the model lacks.
  }

  /** Take `fields` back to the first task. */
  reset(fields = this.fields) {
    for (const field of fields) {
      field.value = field.defaultValue ?? this.model.presets[0];
      this.draft.set(field.name);
    }
  }

  /** Show a flight's state, which is no part of the draft. Returns it as it is shown. */
  observe = (values) => values.map((value, index) => Number((this.now[index].value = typed.short(value))));

  place = (name) => this.columns.findIndex((column) => column.name === name);

  setGoal(name, value) {
    this.#write(this.goal[this.place(name)], typed.short(value));
  }

  setParameter(name, value) {
    const [lines, line] = [typed.linesOf(this.parameters.value), `${name} = ${typed.short(value)}`];
    const index = lines.findIndex((each) => each.split(/[\s:=]/)[0] === name);
    this.#write(this.parameters, (index < 0 ? [...lines, line] : lines.with(index, line)).join("\n"));
  }

  #write(field, text) {
    field.value = text;
    this.draft.set(field.name, text);
  }

  /** What a blank horizon came to. It depends on the preset and the task, so only a reply knows. */
  showHorizon(decisions) {
    this.horizon.placeholder = decisions ?? "";
  }

  /** Mark the fields at or under `pointers` as wrong, and no others. Returns them. */
  mark(pointers) {
    const within = (inner, outer) => outer && `${inner}/`.startsWith(`${outer}/`);
    const wrong = this.fields.filter(({ name }) => pointers.some((each) => within(name, each) || within(each, name)));
    for (const field of this.fields) field.setAttribute("aria-invalid", wrong.includes(field));
    return wrong;
  }

  /** The flat observation and goal, and the request's other fields. Throws Refused if something cannot be read. */
  read() {
    update(this.meaning, prose(PRESETS[this.preset.value]));
    const parsed = (field, parse) => {
      try {
        return parse(field.value, field.getAttribute("aria-label"));
      } catch (error) {
        throw new Refused(error.message, [field.name]);
      }
    };
    const optional = (field) => (field.value.trim() ? parsed(field, typed.number) : null);
    const now = this.now.map((field) => parsed(field, typed.number));
    const goal = this.goal.map(optional);
    const angles = this.angles.map(([name, field]) => [name, optional(field)]).filter(([, value]) => value !== null);
    const aimed = angles.length > 0 || goal.some((value) => value !== null);
    const own = !angles.length && JSON.stringify(goal) === JSON.stringify(this.model.goal);
    const forecasts = this.disturbances.map(([name, field]) => [name, parsed(field, typed.series)]);
    // A request with no goal gets the model's own, which the form would then not show.
    if (this.model.goal && !aimed) throw new Refused("This model needs a goal: give one column a number.", ["/goal"]);
    const fields = {
      goal: aimed && !own ? { ...this.#keyed(goal), ...Object.fromEntries(angles) } : undefined,
      disturbances: forecasts.length ? Object.fromEntries(forecasts) : undefined,
      constraints: parsed(this.constraints, (text) => typed.expressions(text, "constraints")),
      costs: parsed(this.costs, (text) => typed.expressions(text, "costs")),
      parameters: parsed(this.parameters, typed.parameters),
      preset: this.preset.value,
      horizon: optional(this.horizon) ?? undefined,
    };
    return { now, goal, fields };
  }

  request = ({ now, fields }) => ({ model: this.model.name, observation: this.#keyed(now), ...fields, predict: true });

  /** By the model's names, without the entries that are all null. */
  #keyed(flat) {
    const entries = Map.groupBy(this.columns.keys(), (index) => this.columns[index].entry);
    const given = [...entries].filter(([, places]) => places.some((place) => flat[place] !== null));
    const value = (places) => (this.columns[places[0]].scalar ? flat[places[0]] : places.map((place) => flat[place]));
    return Object.fromEntries(given.map(([entry, places]) => [entry, value(places)]));
  }
}
