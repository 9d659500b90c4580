// One world model: what depth buys (ρ), and what each planner earned for its compute.

import { diagnose } from "./api.js";
import { Chart, exitMix, linearAxis, logAxis, tickAxis } from "./chart.js";
import { facts, figure, html, note, percent, ratio, rounded, table, whole } from "./dom.js";

const REGIMES = {
  intrinsic: "Depth helps even after single-step training.",
  created: "Depth helps only after multi-step training.",
  inversion: "After multi-step training, the shallowest exit rolls out best.",
  flat: "Depth makes little difference to rollout error.",
  boundary: "After single-step training, depth helps too little to call.",
};
const STRATEGIES = { fixed: "fixed depth", routed: "routed", cascade: "cascade" };
const COLUMNS = ["Exit depths", "Blocks a plan", "Saved", "Return", "Kept", "At least", "Trials", "ms a plan"];

const strategy = ({ depth }) => (typeof depth === "number" ? "fixed" : depth);

export async function worldPanel(model) {
  const found = await diagnose(model.name);
  const { calibration } = found;
  const presets = calibration && presetRows(calibration, model);
  return [
    html(
      "div",
      { class: "columns" },
      summary(model, found),
      figure("Rollout error at each exit, over the deepest exit's", depthCurve(model, found)),
      figure("Return against compute", calibration ? returnChart(calibration, presets) : note("Not calibrated.")),
    ),
    html(
      "p",
      { class: "advice" },
      found.advice.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part)),
    ),
    ...(calibration ? calibrationTables(calibration, presets, model) : []),
  ];
}

function summary(model, found) {
  const interval = found.rho_ci
    ? `95% interval ${found.rho_ci.map(ratio).join(" to ")}`
    : "Too few episodes for an interval";
  const twins = `${found.seeds} seed${found.seeds === 1 ? "" : "s"}${found.provisional ? ", provisional" : ""}`;
  return html(
    "div",
    { class: "summary" },
    html(
      "div",
      { class: "headline" },
      html("strong", {}, `ρ ${ratio(found.rho)}`),
      html("span", { class: `badge ${found.regime}` }, found.regime),
    ),
    note(`${interval}. `, REGIMES[found.regime] ?? `No regime: ${found.reason}.`),
    facts([
      ["ρ at K=1, K=4", `${ratio(found.rho_k1)}, ${ratio(found.rho_k4)}`],
      ["Twins", twins],
      ["Observation, action", `${model.observation_size}, ${model.action_low.length} numbers`],
      ["Decisions", model.period_s ? `${rounded(1 / model.period_s)} a second` : "–"],
      ["Version", html("code", {}, found.version)],
    ]),
  );
}

function depthCurve({ depths }, found) {
  const points = depths.map((depth) => [depth, found.curve[depth]]).filter(([, value]) => value !== null);
  const chart = new Chart({
    x: tickAxis(depths),
    // A fixed least range keeps a flat curve looking flat.
    y: linearAxis([0.9, 1.25, ...points.map(([, value]) => value)]),
    xTitle: `exit depth, in blocks (${found.horizon}-step rollouts)`,
    label: "Relative rollout error against exit depth",
  });
  chart.level(1, "no gain from depth", true);
  chart.line(points, "accent");
  for (const [depth, value] of points) chart.dot(depth, value, "accent", `depth ${depth}: ${ratio(value)}×`);
  return chart.node;
}

/** The row of the calibration table behind each preset, and its check on fresh seeds where there is one. */
function presetRows({ rows, auto, router }, { depths }) {
  const rowOf = (wanted) =>
    rows.find(({ planner }) => planner && Object.keys(wanted).every((name) => planner[name] === wanted[name]));
  return [
    { name: "full", row: rowOf({ depth: depths.at(-1), candidates: 128, iterations: 3 }) },
    { name: "router", row: rowOf(router.planner), check: router.check },
    { name: "auto", row: rowOf(auto.planner), check: auto.check },
  ].filter(({ row }) => row);
}

function returnChart({ rows, mode }, presets) {
  const planners = rows.filter((row) => row.planner);
  const controls = rows.filter((row) => !row.planner);
  const chart = new Chart({
    x: logAxis(planners.map((row) => row.blocks)),
    y: linearAxis(rows.map((row) => row.mean_return)),
    xTitle: mode === "offline" ? "blocks a plan (offline: the model's own estimate of return)" : "blocks a plan",
    label: "Mean return against blocks a plan",
    width: 480,
    gutter: 70,
  });
  for (const row of controls) chart.level(row.mean_return, row.label);
  for (const row of planners) {
    const tip = `${row.label}: return ${rounded(row.mean_return)} over ${row.trials} trials, ${whole(row.blocks)} blocks`;
    chart.dot(row.blocks, row.mean_return, strategy(row.planner), tip);
  }
  for (const row of new Set(presets.map((preset) => preset.row))) {
    const names = presets.filter((preset) => preset.row === row).map((preset) => preset.name);
    chart.mark(row.blocks, row.mean_return, names.join(", "), names[0] === "router");
  }
  const kinds = new Set(planners.map((row) => strategy(row.planner)));
  const keys = [...kinds].sort().map((kind) => html("span", { class: `key ${kind}` }, STRATEGIES[kind]));
  return [html("div", { class: "legend" }, keys), chart.node];
}

function calibrationTables({ rows, notes }, presets, { depths }) {
  const fullBlocks = presets.find(({ name }) => name === "full")?.row.blocks;
  const cells = (row) => [
    exitMix(row.exit_shares, depths.at(-1)),
    whole(row.blocks),
    percent(row.planner && 1 - row.blocks / fullBlocks),
    rounded(row.mean_return),
    percent(row.kept),
    percent(row.kept_at_least),
    whole(row.trials),
    rounded(row.plan_ms),
  ];
  const chosen = presets.map(({ name, row, check }) => [
    [html("b", { class: "preset" }, name), row.label, check && html("span", { class: "note" }, " on fresh seeds")],
    ...cells(check ?? row),
  ]);
  const plain = (row) => [row.label, ...cells(row)];
  const controls = rows.filter((row) => !row.planner).sort((a, b) => b.mean_return - a.mean_return);
  return [
    table(["Presets and controls", ...COLUMNS], [...chosen, ...controls.map(plain)]),
    html(
      "details",
      {},
      html("summary", {}, `All ${rows.length} rows of the calibration`),
      note("Kept is the share of full's gain over a random policy, on the same seeds. At least is its lower bound."),
      table(["Planner", ...COLUMNS], rows.toSorted((a, b) => b.blocks - a.blocks).map(plain)),
      notes.map((text) => note(text)),
    ),
  ];
}
