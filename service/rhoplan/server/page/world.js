// One world model: what depth buys (ρ), and what each planner kept for its compute.

import { diagnose } from "./api.js";
import { linearAxis, logAxis, plot, tickAxis } from "./chart.js";
import { checkSection } from "./check.js";
import { facts, figure, html, legend, note, percent, prose, ratio, rounded, warning, whole } from "./dom.js";
import { allRows, presetTable, presetsOf, tracks } from "./presets.js";
import { BLOCK, PRESETS, REGIME, REGIMES, RHO, TERMS } from "./words.js";

const strategy = ({ depth }) => (typeof depth === "number" ? "fixed" : depth);

export async function worldPanel(model) {
  const found = await diagnose(model.name);
  const { calibration } = found;
  const presets = presetsOf(model, calibration);
  return [
    found.check && checkSection(found.check),
    html("h3", { class: "title" }, "How much of the model does a plan need?"),
    note(BLOCK),
    html(
      "div",
      { class: "columns" },
      summary(model, found),
      figure("Prediction error, over the deepest's", depthCurve(model, found)),
      figure(
        tracks(calibration?.rows ?? []) ? "Error, over full's" : "Share kept of full's gain",
        keptChart(calibration, presets),
      ),
    ),
    html("p", { class: "advice" }, prose(found.advice)),
    calibration?.outdated && warning("These figures were measured with an older search. Calibrate the model again."),
    calibration?.fits_period === false && warning("Where it was calibrated, auto's plans took longer than a decision."),
    presetTable(presets, model, calibration),
    calibration && allRows(model, calibration),
    facts(
      model.presets.map((name) => [html("code", {}, name), prose(PRESETS[name])]),
      "words",
    ),
    facts(
      Object.entries(TERMS).map(([name, meaning]) => [name, prose(meaning)]),
      "words terms",
    ),
  ];
}

function summary(model, found) {
  const interval = found.rho_ci && ` Its 95% interval is ${found.rho_ci.map(ratio).join(" to ")}.`;
  const seeds = `${found.seeds}${found.provisional ? ", so provisional" : ""}`;
  const trained = [
    ["ρ if trained on 1 step, on 4", `${ratio(found.rho_k1)}, ${ratio(found.rho_k4)}`],
    ["Training seeds", seeds],
  ];
  return html(
    "div",
    { class: "summary" },
    html(
      "div",
      { class: "headline" },
      html("strong", {}, `ρ ${ratio(found.rho)}`),
      html("span", { class: `badge ${found.regime}` }, found.regime),
    ),
    note(RHO, interval),
    note(REGIME, " ", REGIMES[found.regime] ?? `There is none here: ${found.reason}.`),
    facts([
      ...(found.seeds ? trained : []),
      ["Decisions", model.period_s ? `${rounded(1 / model.period_s)} a second` : "–"],
      ["Version", html("code", {}, found.version)],
    ]),
  );
}

function depthCurve({ depths }, { curve, horizon }) {
  const points = depths
    .map((depth) => ({ x: depth, y: curve[depth], tip: `depth ${depth}: ${ratio(curve[depth])}×` }))
    .filter(({ y }) => Number.isFinite(y));
  if (depths.length < 2) return note("This model has one depth.");
  if (!points.length) return note("Not measured.");
  const chart = plot({
    label: "Relative rollout error against exit depth",
    x: tickAxis(depths),
    y: linearAxis([0.9, 1.25, ...points.map(({ y }) => y)]), // A least range keeps a flat curve looking flat.
    xTitle: `depth (predicting ${horizon} decisions ahead)`,
    series: { accent: points },
    level: 1,
  });
  return [legend({ dashed: "no gain" }), chart];
}

/** Returns from different seeds cannot be compared, so this plots each against `full`'s on its own seeds. */
function keptChart(calibration, presets) {
  if (!calibration) return note("Not calibrated.");
  if (calibration.controls === false) return note("No planner was shown to beat not planning.");
  const tracking = tracks(calibration.rows);
  const result = (row) => (tracking ? row.error_ratio : row.kept);
  const text = tracking ? (value) => `${ratio(value)}×` : percent;
  // A preset is drawn from its very row of the table below, or the two could rank the presets differently.
  const others = calibration.rows.filter((row) => !presets.some(({ tried }) => tried === row));
  const planners = [...new Set([...others, ...presets.map(({ row }) => row)])].filter(
    (row) => row?.planner && Number.isFinite(result(row)),
  );
  if (!planners.length) return note("Not measured.");

  const point = (row) => {
    const found = tracking ? `${text(result(row))} full's error` : `kept ${text(result(row))}`;
    const tip = `${row.label}: ${found} over ${row.trials} trials, ${whole(row.blocks)} blocks`;
    const name = presets.flatMap((preset) => (preset.row === row ? [preset.name] : [])).join(", ");
    return { x: Math.log10(Math.max(row.blocks, 1)), y: result(row), tip, name, kind: strategy(row.planner) };
  };
  const points = planners.map(point);
  const series = Object.groupBy(points, ({ kind }) => kind);
  const range = [0.98, 1.02, ...planners.map(result)];
  // What does not plan may lie so far off that the planners would be a smear beside it.
  const [low, high] = [Math.min(...range), Math.max(...range)];
  const policy = result(presets.find(({ name }) => name === "policy")?.row ?? {});
  const near = Number.isFinite(policy) && Math.abs(policy - (low + high) / 2) <= high - low;
  const chart = plot({
    label: `${tracking ? "Error over full's" : "Share of full's gain that is kept"}, against blocks a plan`,
    x: logAxis(points.map(({ x }) => x)),
    y: linearAxis(near ? [...range, policy] : range, text),
    xTitle: calibration.mode === "offline" ? "blocks a plan (judged by the model, not on a robot)" : "blocks a plan",
    series,
    joined: false,
    level: near ? policy : null,
    named: points.filter(({ name }) => name),
  });
  const keys = Object.fromEntries(Object.keys(series).map((kind) => [kind, kind === "fixed" ? "fixed depth" : kind]));
  if (Number.isFinite(policy)) keys.dashed = near ? "policy" : `policy: ${text(policy)}, off the chart`;
  return [legend(keys), chart];
}
