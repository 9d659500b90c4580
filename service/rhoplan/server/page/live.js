// What the server has spent and saved, and how its robots are doing, from /metrics.

import { baseUrl } from "./api.js";
import { exitMix, sparkline } from "./chart.js";
import { command, compact, html, note, percent, prose, ratio, rounded, sum, table, update, whole } from "./dom.js";
import { SURPRISE, WARNINGS } from "./words.js";

const HISTORY = 30; // Readings in a sparkline, and behind the median surprise.
const COLUMNS = ["Plans", "Blocks a plan", "Of full's", "Missed", "Infeasible", "Warnings", "Surprise"];
const MEANINGS =
  "Missed: late, or cut short by a deadline. Infeasible: no plan kept every constraint. " +
  `Warnings: the plans that came with each. ${SURPRISE} This is its median over the last minute.`;

// A plan cut by its deadline spent less without saving anything, and other presets do not try to save.
const saves = ({ preset, stopped }) => stopped === "done" && (preset === "auto" || preset === "router");

/** A function that sums one metric of `samples`, over the series whose labels are `wanted`. */
const summer =
  (samples) =>
  (name, wanted = () => true) =>
    sum(samples.filter((each) => each.name === `rhoplan_${name}` && wanted(each.labels)).map((each) => each.value));

/** As Prometheus finds it, from the rise of a histogram's buckets between two readings. */
function medianSurprise(model, before, now) {
  const buckets = (samples) =>
    samples.filter(({ name, labels }) => name === "rhoplan_surprise_bucket" && labels.model === model);
  const earlier = new Map(buckets(before).map(({ labels, value }) => [labels.le, value]));
  const rises = buckets(now).map(({ labels, value }) => [Number(labels.le), value - (earlier.get(labels.le) ?? 0)]);
  const half = rises.at(-1)?.[1] / 2;
  if (!(half > 0)) return "–";
  const index = rises.findIndex(([, count]) => count >= half);
  const [[low, below], [high, count]] = [rises[index - 1] ?? [0, 0], rises[index]];
  return Number.isFinite(high) ? ratio(low + ((high - low) * (half - below)) / (count - below)) : `over ${low}`;
}

const tile = (id, name, value, detail, picture) =>
  html("div", { id, class: "card tile" }, [
    html("h3", {}, prose(name)),
    html("strong", {}, value),
    picture,
    note(prose(detail)),
  ]);

function warningCounts(of) {
  const counts = Object.keys(WARNINGS).map((code) => [code, of("warnings_total", (labels) => labels.code === code)]);
  const found = counts.filter(([, count]) => count > 0);
  return found.length ? found.map(([code, count]) => html("div", {}, `${whole(count)} ${code}`)) : "0";
}

/** Every figure of a row is over the same plans: all of that model's. */
function byModel(before, samples, models) {
  const rows = models.flatMap(({ name, kind, depths }) => {
    const of = summer(samples.filter(({ labels }) => labels.model === name));
    const plans = of("request_blocks_count");
    if (kind !== "world_model" || !plans) return [];
    const exits = depths.map((depth) => [depth, of("exits_total", (labels) => labels.depth === `${depth}`)]);
    const row = [
      name,
      exitMix(Object.fromEntries(exits), depths.at(-1)),
      whole(plans),
      whole(of("blocks_total") / plans),
      percent(of("blocks_total") / of("baseline_blocks_total")),
      ...["deadline_misses_total", "infeasible_total"].map((metric) => whole(of(metric))),
      warningCounts(of),
      medianSurprise(name, before, samples),
    ];
    return [row];
  });
  if (rows.length) return [table(["Model", "Exit depths", ...COLUMNS], rows), note(MEANINGS)];
  const simulated = models.find((model) => model.env);
  return note("No plans yet. ", simulated && ["Try ", command("rhoplan", "drive", simulated.name, "--url", baseUrl)]);
}

export class Live {
  #readings = [];

  constructor(panel) {
    this.panel = panel;
  }

  /** The server did not answer, so there is no present rate. It may also come back with its counters at 0. */
  interrupt() {
    this.#readings = [];
    const rate = this.panel.querySelector("#plans strong");
    if (rate) rate.textContent = "–";
  }

  show(samples, models) {
    const of = summer(samples);
    const now = { plans: of("request_blocks_count"), forces: of("field_evaluations_total"), time: performance.now() };
    // A restart, or another replica behind the same address, takes counters backwards.
    if (now.plans < this.#readings.at(-1)?.plans) this.#readings = [];
    const readings = (this.#readings = [...this.#readings, { ...now, samples }].slice(-HISTORY));
    const rate = (name, from, to) => (1000 * Math.max(to[name] - from[name], 0)) / (to.time - from.time);
    const rates = (name) => readings.slice(1).map((reading, index) => rate(name, readings[index], reading));
    const trend = (name) => sparkline(rates(name), { filled: true });

    const [spent, baseline] = [of("blocks_total", saves), of("baseline_blocks_total", saves)];
    const savings = baseline
      ? `They ran ${compact(spent)} blocks of the model, where \`full\` would have run ${compact(baseline)}`
      : "Against `full`, over the plans that they finished";
    const refused = of("requests_total", ({ status }) => status === "503");
    const plans = `${whole(now.plans)} in all; ${whole(refused)} requests refused as overload`;
    const forces = "Evaluations of a flow network's force, or of a model's derivative";
    update(
      this.panel,
      tile("plans", "Plans a second", rounded(rates("plans").at(-1)), plans, trend("plans")),
      tile("saved", "Compute saved by `auto` and `router`", percent(1 - spent / baseline), savings),
      tile("forces", "Field evaluations", compact(now.forces), forces, trend("forces")),
      html("div", { id: "by-model", class: "card" }, byModel(readings[0].samples, samples, models)),
    );
  }
}
