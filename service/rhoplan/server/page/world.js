// One world model: what depth buys (ρ), and what each planner kept for its compute.

import { diagnose } from "./api.js";
import { Chart, exitMix, linearAxis, logAxis, tickAxis } from "./chart.js";
import { facts, figure, html, note, percent, prose, ratio, rounded, table, warning, whole } from "./dom.js";
import { BLOCK, ERROR_RATIO, KEPT, PRESETS, REGIME, REGIMES, RHO, plannerLabel } from "./words.js";

const STRATEGIES = { fixed: "fixed depth", routed: "routed", cascade: "cascade", corrected: "corrected", tapered: "tapered" };
const COSTS = ["Trials", "Blocks a plan", "ms a plan", "Exit depths"];
const PRIOR = "prior alone"; // The label of `policy` in a calibration.

const strategy = ({ depth }) => (typeof depth === "number" ? "fixed" : depth);
const tracks = (rows) => rows.some((row) => Number.isFinite(row.error_ratio)); // Of goals, and not of a reward.

export async function worldPanel(model) {
  const found = await diagnose(model.name);
  const { calibration } = found;
  const presets = presetRows(calibration, model);
  return [
    html("h3", { class: "title" }, "How much of the model does a plan need?"),
    note(BLOCK),
    html(
      "div",
      { class: "columns" },
      summary(model, found),
      figure("Prediction error at each depth, over the deepest's", depthCurve(model, found)),
      figure(tracks(calibration?.rows ?? []) ? "Error, over full's" : "Share kept", keptChart(calibration, presets)),
    ),
    html("p", { class: "advice" }, prose(found.advice)),
    calibration?.outdated && warning("These figures were measured with an older search. Calibrate the model again."),
    calibration?.fits_period === false && warning("Where it was calibrated, auto's plans took longer than a decision."),
    calibration && calibrationTables(calibration, presets, model),
    facts(model.presets.map((name) => [html("code", {}, name), prose(PRESETS[name])]), "words"),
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

function depthCurve({ depths }, found) {
  const points = depths.map((depth) => [depth, found.curve[depth]]).filter(([, value]) => Number.isFinite(value));
  if (depths.length < 2) return note("This model has one depth.");
  if (!points.length) return note("Not measured.");
  const chart = new Chart({
    x: tickAxis(depths),
    // A fixed least range keeps a flat curve looking flat.
    y: linearAxis([0.9, 1.25, ...points.map(([, value]) => value)]),
    xTitle: `depth (predicting ${found.horizon} decisions ahead)`,
    label: "Relative rollout error against exit depth",
  });
  chart.level(1, "no gain from depth", true);
  chart.line(points, "accent");
  for (const [depth, value] of points) chart.dot(depth, value, "accent", `depth ${depth}: ${ratio(value)}×`);
  return chart.node;
}

/** For each preset that was measured: `tried`, its row of the table, and `row`, its check on fresh seeds if any. */
function presetRows(calibration, { depths, presets }) {
  if (!calibration) return [];
  const { rows, auto, router, checks = [] } = calibration;
  const rowOf = (wanted) =>
    rows.find(({ planner }) => planner && Object.keys(wanted).every((name) => planner[name] === wanted[name]));
  return [
    { name: "full", tried: rowOf({ depth: depths.at(-1), candidates: 128, iterations: 3 }) },
    { name: "router", tried: router && rowOf(router.planner), check: router?.check },
    { name: "auto", tried: rowOf(auto.planner), check: auto.check },
    { name: "policy", tried: rows.find(({ label }) => label === PRIOR) },
  ]
    .filter(({ name, tried }) => tried && presets.includes(name))
    .map((preset) => ({ ...preset, check: checks.find(({ label }) => label === preset.tried.label) ?? preset.check }))
    .map((preset) => ({ ...preset, row: preset.check ?? preset.tried }));
}

/** Returns from different seeds cannot be compared, so this plots each against `full`'s on its own seeds. */
function keptChart(calibration, presets) {
  if (!calibration) return note("Not calibrated.");
  if (calibration.controls === false) return note("No planner was shown to beat not planning.");
  // A preset is drawn from its very row of the table below, or the two could rank the presets differently.
  const others = calibration.rows.filter((row) => !presets.some(({ tried }) => tried === row));
  const tracking = tracks(calibration.rows);
  const result = (row) => (tracking ? row.error_ratio : row.kept);
  const measured = [...new Set([...others, ...presets.map(({ row }) => row)])].filter(
    (row) => result(row) !== null && (row.planner || !tracking), // A baseline's error would squash the chart.
  );
  const planners = measured.filter((row) => row.planner);
  if (!planners.length) return note("Not measured.");
  const chart = new Chart({
    x: logAxis(planners.map((row) => row.blocks)),
    y: linearAxis([0.95, 1.05, ...measured.map(result)]),
    xTitle: calibration.mode === "offline" ? "blocks a plan (judged by the model, not on a robot)" : "blocks a plan",
    label: `${tracking ? "Error over full's" : "Share of full's gain that is kept"}, against blocks a plan`,
    width: 480,
    gutter: 80,
    yText: tracking ? (value) => `${ratio(value)}×` : percent,
  });
  for (const row of measured.filter((row) => !row.planner)) {
    chart.level(row.kept, row.label === PRIOR ? "policy" : row.label);
  }
  for (const row of planners) {
    const found = tracking ? `${ratio(row.error_ratio)}× full's error` : `kept ${percent(row.kept)}`;
    const tip = `${row.label}: ${found} over ${row.trials} trials, ${whole(row.blocks)} blocks`;
    chart.dot(row.blocks, result(row), strategy(row.planner), tip);
  }
  for (const row of new Set(presets.map((preset) => preset.row))) {
    const names = presets.filter((preset) => preset.row === row).map((preset) => preset.name);
    if (planners.includes(row)) chart.mark(row.blocks, result(row), names.join(", "), names[0] === "router");
  }
  const kinds = new Set(planners.map((row) => strategy(row.planner)));
  const keys = [...kinds].sort().map((kind) => html("span", { class: `key ${kind}` }, STRATEGIES[kind]));
  return [html("div", { class: "legend" }, keys), chart.node];
}

function calibrationTables({ rows, goal_rows: goals = [], notes, controls }, presets, { depths }) {
  const share = (value) => percent(controls === false ? null : value); // There is no gain to keep a share of.
  const columns = (rows) => [...(tracks(rows) ? ["Error", "Worst kind"] : ["Kept", "At least"]), ...COSTS];
  const cells = (row) => [
    ...(tracks([row])
      ? [row.error_ratio, row.worst_ratio].map((value) => `${ratio(value)}×`)
      : [row.kept, row.kept_at_least].map(share)),
    whole(row.trials),
    whole(row.blocks),
    rounded(row.plan_ms),
    exitMix(row.exit_shares, depths.at(-1)),
  ];
  const chosen = presets.map(({ name, row, check }) => [
    html("code", { class: "preset" }, name),
    [row.planner ? plannerLabel(row.planner) : "no search", check && html("span", { class: "note" }, " (fresh seeds)")],
    ...cells(row),
  ]);
  const tried = (rows) => {
    const earned = (row) => (tracks(rows) ? [] : [rounded(row.mean_return)]);
    return table(
      ["Planner", ...(tracks(rows) ? [] : ["Return"]), ...columns(rows)],
      rows.toSorted((a, b) => b.blocks - a.blocks).map((row) => [row.label, ...earned(row), ...cells(row)]),
    );
  };
  return [
    table(["Preset", "Planner", ...columns(rows)], chosen),
    note(prose(tracks(rows) ? ERROR_RATIO : KEPT)),
    html(
      "details",
      {},
      html("summary", {}, `All ${rows.length} rows that calibration tried`),
      rows.some(({ trials }) => trials !== rows[0].trials) &&
        note("Returns compare only between rows with as many trials, since those share their seeds."),
      tried(rows),
      goals.length > 0 && [note(prose(ERROR_RATIO)), tried(goals)],
      notes.map((text) => note(prose(text))),
    ),
  ];
}
