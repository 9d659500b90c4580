// A reply of /plan: whether to trust it, its predicted path, and its figures.

import { sparkline } from "./chart.js";
import { facts, html, listed, note, percent, rounded, warning, whole } from "./dom.js";
import { columnsOf } from "./task.js";
import { WARNINGS, plannerLabel } from "./words.js";

const CHARGES = {
  _smoothing: "action changes",
  _caution: "leaving the data",
  _anchor: "leaving the policy",
};

const actionName = ({ action_names: names }, index) => names?.[index] ?? `action[${index}]`;

const termName = (name) => (Object.hasOwn(CHARGES, name) ? CHARGES[name] : name);

export function cautions({ margins, feasible, warnings, stopped }) {
  const broken = Object.entries(margins ?? {}).flatMap(([name, margin]) => (margin < 0 ? [name] : []));
  return [
    feasible === false && warning(`No plan was found that keeps ${listed(broken)}. This one breaks it least.`),
    Object.entries(warnings).map(([code, names]) =>
      warning(html("code", {}, code), " ", WARNINGS[code](listed(names.map(termName)))),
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
  const chart = (kind, name, values, level) =>
    html(
      "div",
      { class: `path ${kind}` },
      html("b", { title: name }, name),
      html("span", { class: "note" }, `${rounded(values[0])} → ${rounded(values.at(-1))}`),
      sparkline(values, { level }),
    );
  const path = (index) => [now, ...predicted].map((row) => row[index]);
  const columns = predicted ? columnsOf(model).map(({ name }, index) => ({ name, index })) : [];
  return [
    columns
      .toSorted((a, b) => (goal[a.index] === null) - (goal[b.index] === null))
      .map(({ name, index }) => chart("accent", name, path(index), goal[index])),
    actions[0].map((_, index) =>
      chart(
        "fixed",
        actionName(model, index),
        actions.map((row) => row[index]),
      ),
    ),
  ];
}

export function figures(model, reply) {
  const { settings, compute, timing } = reply;
  const group = (title, pairs, ...more) =>
    html("div", { "data-group": title }, html("h3", {}, title), pairs.length ? facts(pairs) : note("None."), more);
  const margin = (value) => html("span", { class: value < 0 ? "problem" : "" }, rounded(value));
  const costs = Object.entries(reply.costs ?? {}).map(([name, total]) => [termName(name), rounded(total)]);
  const margins = Object.entries(reply.margins ?? {}).map(([name, value]) => [name, margin(value)]);
  const work = [
    ["Time", `${rounded(timing.compute_ms)} ms`],
    ["Blocks", `${whole(compute.blocks)}, ${percent(compute.blocks / compute.baseline_blocks)} of full's`],
    ...(compute.field_evaluations ? [["Field evaluations", whole(compute.field_evaluations)]] : []),
  ];
  return [
    group("Margins", margins, margins.length > 0 && note("The least predicted slack. Negative is broken.")),
    group("Costs", [...costs, ["Score", rounded(reply.predicted_return)]], note("The search seeks the highest.")),
    group("Compute", work, note(settings.depth ? `Search: ${plannerLabel(settings)}.` : "No search.")),
  ];
}
