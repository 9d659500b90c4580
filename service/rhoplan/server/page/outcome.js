// A reply of /plan: whether to trust it, its predicted path, and its figures.

import { sparkline } from "./chart.js";
import { facts, html, listed, note, percent, rounded, table, warning, whole } from "./dom.js";
import { columnsOf } from "./task.js";
import { MARGINS, WARNINGS, plannerLabel } from "./words.js";

const CHARGES = {
  _smoothing: "action changes",
  _caution: "leaving the data",
  _anchor: "leaving the policy",
};

const actionName = ({ action_names: names }, index) => names?.[index] ?? `action[${index}]`;

const termName = (name) => (Object.hasOwn(CHARGES, name) ? CHARGES[name] : name);

const quoted = (names) => listed(names.map((name) => `“${termName(name)}”`));

export function cautions({ margins, feasible, warnings, stopped }) {
  const broken = Object.entries(margins ?? {}).flatMap(([name, margin]) => (margin < 0 ? [name] : []));
  return [
    feasible === false && warning(`No plan was found that keeps ${quoted(broken)}. This one breaks it least.`),
    Object.entries(warnings).map(([code, names]) =>
      warning(html("code", {}, code), ": ", WARNINGS[code](quoted(names))),
    ),
    stopped === "evaluations" && warning("The search was cut short by the limit on field evaluations."),
  ];
}

export function action(model, reply) {
  const part = (value, index) =>
    html("div", {}, html("dt", {}, actionName(model, index)), html("dd", {}, rounded(value)));
  const title = "Action to take now";
  return html("div", { "data-group": title }, html("h3", {}, title), html("dl", {}, reply.action.map(part)));
}

/** A small chart for each column and each action. Columns with a goal come first. */
export function paths(model, now, goal, { predicted_observations: predicted, actions }) {
  const chart = (kind, name, values, options) =>
    html(
      "div",
      { class: `path ${kind}` },
      html("b", { title: name }, name),
      html("span", { class: "note" }, `${rounded(values[0])} → ${rounded(values.at(-1))}`),
      sparkline(values, options),
    );
  const path = (index) => [now, ...predicted].map((row) => row[index]);
  const columns = predicted ? columnsOf(model).map(({ name }, index) => ({ name, index })) : [];
  return [
    columns
      .toSorted((a, b) => (goal[a.index] === null) - (goal[b.index] === null))
      .map(({ name, index }) => chart("accent", name, path(index), { level: goal[index] })),
    actions[0].map((_, index) =>
      chart(
        "fixed",
        actionName(model, index),
        actions.map((row) => row[index]),
        { stepped: Boolean(model.action_levels?.[index]) },
      ),
    ),
  ];
}

/** Each constraint's margin and room, also as two bars to one scale. */
function margins({ margins: least, room }) {
  const rows = Object.entries(least ?? {}).map(([name, margin]) => {
    const sizes = { room: room[name], margin };
    const most = Math.max(room[name], Math.abs(margin)) || 1;
    const bar = ([kind, size]) =>
      html("i", { class: size < 0 ? "broken" : kind, style: { width: `${(100 * Math.abs(size)) / most}%` } });
    const bars = html("div", { class: "bars", "aria-hidden": "true" }, Object.entries(sizes).toReversed().map(bar));
    return [name, html("span", { class: margin < 0 ? "problem" : "" }, rounded(margin)), rounded(room[name]), bars];
  });
  if (!rows.length) return [html("h3", {}, "Constraints"), note("None.")];
  return [table(["Constraint", "Margin", "Room", ""], rows), note(MARGINS)];
}

export function figures(model, reply) {
  const { settings, compute, timing } = reply;
  const group = (title, pairs, remark) =>
    html("div", { "data-group": title }, html("h3", {}, title), facts(pairs), remark);
  const costs = Object.entries(reply.costs ?? {}).map(([name, total]) => [termName(name), rounded(total)]);
  const work = [
    ["Time", `${rounded(timing.compute_ms)} ms`],
    ["Blocks", `${whole(compute.blocks)}, ${percent(compute.blocks / compute.baseline_blocks)} of full's`],
    ...(compute.field_evaluations ? [["Field evaluations", whole(compute.field_evaluations)]] : []),
  ];
  return [
    html("div", { "data-group": "Margins" }, margins(reply)),
    group("Costs", [...costs, ["Score", rounded(reply.predicted_return)]], note("The search seeks the highest.")),
    group("Compute", work, note(settings.depth ? `Search: ${plannerLabel(settings)}.` : "No search.")),
  ];
}
