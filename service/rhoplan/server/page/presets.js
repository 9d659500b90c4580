// What calibration found of each preset, and the tables that show it.

import { exitMix } from "./chart.js";
import { html, listed, note, percent, prose, ratio, rounded, table, whole } from "./dom.js";
import { ERROR_RATIO, KEPT, plannerLabel } from "./words.js";

const PRIOR = "prior alone"; // The label of `policy` in a calibration.

/** Whether these rows are of goals, and not of a reward. */
export const tracks = (rows) => rows.some((row) => Number.isFinite(row.error_ratio));

/** For each preset: `tried`, its row among those that chose it, and `row`, its check on fresh seeds or else that. */
export function presetsOf({ depths, presets }, calibration) {
  const { rows = [], checks = [], auto, router } = calibration ?? {};
  const rowOf = (wanted) =>
    rows.find(({ planner }) => planner && Object.keys(wanted).every((name) => planner[name] === wanted[name]));
  const chosen = (choice) => choice && { choice, tried: rowOf(choice.planner), check: choice.check };
  const known = {
    full: { tried: rowOf({ depth: depths.at(-1), candidates: 128, iterations: 3 }) },
    router: chosen(router),
    auto: chosen(auto),
    policy: { tried: rows.find(({ label }) => label === PRIOR) },
  };
  return presets.map((name) => {
    const { choice, tried, check: own } = known[name] ?? {};
    const check = checks.find(({ label }) => label === tried?.label) ?? own;
    return { name, choice, tried, check, row: check ?? tried };
  });
}

function whyNoRow({ name, choice }, calibration) {
  if (!calibration) return "Not measured: this model was not calibrated.";
  if (name === "paper") return "Not measured: calibration does not run the paper's planner.";
  if (!choice) return "Not measured: this model's calibration did not run it.";
  if (choice.qualified) return `Not measured: calibration chose it as ${choice.reason}, and ran no trial of it.`;
  const deep = choice.planner.threshold === 0 ? " So it sends every step to the deepest exit, as `full` does." : "";
  return `Not measured: ${choice.reason}.${deep}`;
}

/** Sentences on the presets whose order may be chance. */
function ties(presets) {
  const measured = presets.filter(({ row }) => Number.isFinite(row?.kept_at_least));
  // Calibration stores a bound on each difference from `full`, and none between two others. The sum of their two
  // bounds is the most that theirs can be.
  const doubt = ({ kept, kept_at_least: least }) => kept - least;
  const tied = ({ row: a }, { row: b }) => Math.abs(a.kept - b.kept) <= doubt(a) + doubt(b);
  const code = ({ name }) => `\`${name}\``;
  const same = (a, b) => a.tried && a.tried === b.tried;
  const later = (holds) =>
    measured
      .map((first, index) => [
        code(first),
        measured
          .slice(index + 1)
          .filter((other) => holds(first, other))
          .map(code),
      ])
      .filter(([, others]) => others.length);
  const close = later((a, b) => tied(a, b) && !same(a, b)).map(
    ([one, others]) => `${one} from ${listed(others, "disjunction")}`,
  );
  return [
    ...later(same).map(([one, others]) => `${listed([one, ...others])} are the same planner.`),
    ...(close.length ? [`These trials cannot tell ${close.join("; nor ")}.`] : []),
  ];
}

/** The headings and cells of a row's figures, in a table of `rows`. */
function layout(rows, { depths }, { controls }) {
  const share = (value) => percent(controls === false ? null : value); // There is no gain to keep a share of.
  const tracking = tracks(rows);
  const results = tracking ? ["Error", "Worst kind"] : ["Kept", "At least"];
  return {
    headings: ["Return", ...results, "Trials", "Blocks a plan", "ms a plan", "Exit depths"],
    cells: (row) => [
      rounded(row.mean_return),
      ...(tracking
        ? [row.error_ratio, row.worst_ratio].map((value) => `${ratio(value)}×`)
        : [row.kept, row.kept_at_least].map(share)),
      whole(row.trials),
      whole(row.blocks),
      rounded(row.plan_ms),
      exitMix(row.exit_shares, depths.at(-1)),
    ],
  };
}

export function presetTable(presets, model, calibration) {
  const { headings, cells } = calibration ? layout(calibration.rows, model, calibration) : { headings: [] };
  const line = (preset) => {
    const { name, row, check } = preset;
    const title = html("code", { class: "preset" }, name);
    if (!row) return [title, html("span", { class: "note reason" }, prose(whyNoRow(preset, calibration)))];
    const planner = row.planner ? plannerLabel(row.planner) : "no search";
    return [title, [planner, check && html("span", { class: "note" }, " (fresh seeds)")], ...cells(row)];
  };
  const sentences = calibration?.controls === false ? [] : ties(presets);
  return [
    table(["Preset", "Planner", ...headings], presets.map(line)),
    sentences.length > 0 && html("p", { class: "ties" }, prose(sentences.join(" "))),
    calibration && note(prose(tracks(calibration.rows) ? ERROR_RATIO : KEPT)),
  ];
}

export function allRows(model, calibration) {
  const { rows, goal_rows: goals = [], notes } = calibration;
  const tried = (some) => {
    const { headings, cells } = layout(some, model, calibration);
    const lines = some.toSorted((a, b) => b.blocks - a.blocks).map((row) => [row.label, ...cells(row)]);
    return table(["Planner", ...headings], lines);
  };
  return html(
    "details",
    {},
    html("summary", {}, `All ${rows.length} rows that calibration tried`),
    rows.some(({ trials }) => trials !== rows[0].trials) &&
      note("Returns compare only between rows with as many trials, since those share their seeds."),
    tried(rows),
    goals.length > 0 && [note(prose(ERROR_RATIO)), tried(goals)],
    notes.map((text) => note(prose(text))),
  );
}
