// The constraints of a request that depend on the position, as functions of it.

import { slackOf } from "./expression.js";
import { columnsOf } from "./task.js";

/** What an expression sees at the plan's first decision, by name. The model's own names come last, and so win. */
function firstDecision(model, request, { action, predicted_observations: predicted }) {
  // The server's sin, cos and wrap know a column in degrees, and those here do not.
  const after = columnsOf(model).map(({ name }, index) => (model.degrees.includes(name) ? NaN : predicted?.[0][index]));
  const first = (numbers) => [numbers].flat()[0];
  const felt = model.disturbance_names.map((name) => first(request.disturbances[name]));
  const pairs = [
    ["pi", Math.PI],
    ...Object.entries(request.parameters ?? {}).map(([name, numbers]) => [name, first(numbers)]),
    ...action.map((value, index) => [`action[${index}]`, value]),
    ...after.map((value, index) => [`observation[${index}]`, value]),
    ...felt.map((value, index) => [`disturbance[${index}]`, value]),
    ...felt.map((value, index) => [model.disturbance_names[index], value]),
    ...(model.action_names ?? []).map((name, index) => [name, action[index]]),
    ...columnsOf(model).map(({ name }, index) => [name, after[index]]),
  ];
  return new Map(pairs.map(([name, value]) => [name.normalize("NFKC"), value]));
}

/** The two parameters that place a constraint, as mx and mz do in hypot(x - mx, z - mz). Null if it has none. */
function placing(text, parameters = {}) {
  const names = ["x", "z"].map((axis) => new RegExp(`\\(?\\b${axis}\\s*-\\s*(\\w+)\\s*[,)]`).exec(text)?.[1]);
  return names[0] !== names[1] && names.every((name) => typeof parameters[name] === "number") ? names : null;
}

/**
 * `regions` have a `name`, a `slack` at each [x, z], a `key` that changes when that does, and their `room`. One that
 * can be dragged also has the `parameters` that hold its `place`. `undrawn` names those that read what a reply lacks.
 */
export function regionsOf(model, request, reply) {
  const values = firstDecision(model, request, reply);
  const places = columnsOf(model).map(({ name }) => name);
  const axes = ["x", "z"].map((name) => [name, `observation[${places.indexOf(name)}]`]);
  const found = { regions: [], undrawn: [] };
  for (const [name, text] of Object.entries(request.constraints ?? {})) {
    const held = [];
    let positional = false;
    const slack = slackOf(text, (word) => {
      const axis = axes.findIndex((spellings) => spellings.includes(word));
      positional ||= axis >= 0;
      if (axis >= 0) return (place) => place[axis];
      const value = values.get(word);
      held.push(value);
      return () => value;
    });
    if (!positional) continue;
    if (!held.every(Number.isFinite)) found.undrawn.push(name);
    else {
      const parameters = placing(text, request.parameters);
      const place = parameters?.map((each) => request.parameters[each]);
      found.regions.push({ name, slack, key: `${text} ${held}`, room: reply.room?.[name] ?? 0, parameters, place });
    }
  }
  return found;
}
