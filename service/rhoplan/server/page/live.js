// What the server has spent and saved, from /metrics.

import { baseUrl } from "./api.js";
import { exitMix, sparkline } from "./chart.js";
import { command, compact, html, note, percent, rounded, sum, table, whole } from "./dom.js";

const HISTORY = 30; // Readings in a sparkline.

// A plan cut by its deadline spent less without saving anything, and other presets do not try to save.
const saves = ({ preset, stopped }) => stopped === "done" && (preset === "auto" || preset === "router");

function totals(samples) {
  const of = (name, wanted = () => true) =>
    sum(samples.filter((each) => each.name === `rhoplan_${name}` && wanted(each.labels)).map((each) => each.value));
  return {
    plans: of("request_blocks_count"),
    blocks: of("blocks_total"),
    spent: of("blocks_total", saves),
    baseline: of("baseline_blocks_total", saves),
    forces: of("field_evaluations_total"),
    refused: of("requests_total", ({ status }) => status === "503"),
    exits: (depths) =>
      Object.fromEntries(depths.map((depth) => [depth, of("exits_total", (labels) => labels.depth === `${depth}`)])),
  };
}

const saved = ({ spent, baseline }) => percent(1 - spent / baseline);

const tile = (id, name, value, detail, picture) =>
  html("div", { id, class: "card tile" }, html("h3", {}, name), html("strong", {}, value), picture, note(detail));

function byModel(samples, models) {
  const rows = models.flatMap(({ name, kind, depths }) => {
    const own = totals(samples.filter(({ labels }) => labels.model === name));
    if (kind !== "world_model" || !own.plans) return [];
    return [
      [name, exitMix(own.exits(depths), depths.at(-1)), whole(own.plans), whole(own.blocks / own.plans), saved(own)],
    ];
  });
  if (rows.length) return table(["Model", "Exit depths", "Plans", "Blocks a plan", "Saved"], rows);
  const simulated = models.find((model) => model.env);
  return note("No plans yet. ", simulated && ["Try ", command("rhoplan", "drive", simulated.name, "--url", baseUrl)]);
}

export class Live {
  #last = null;
  #rates = [];

  constructor(panel) {
    this.panel = panel;
  }

  show(samples, models) {
    const now = { ...totals(samples), time: performance.now() / 1000 };
    if (this.#last) {
      // A restart, or another replica behind the same address, takes counters backwards.
      const rate = (name) => Math.max(now[name] - this.#last[name], 0) / (now.time - this.#last.time);
      this.#rates = [...this.#rates, { plans: rate("plans"), forces: rate("forces") }].slice(-HISTORY);
    }
    this.#last = now;
    const trend = (name) => sparkline(this.#rates.map((rates) => rates[name]));
    const savings = now.baseline
      ? `${compact(now.spent)} spent by auto and router; full would spend ${compact(now.baseline)}`
      : "Counts finished auto and router plans, against full";
    const plans = `${whole(now.plans)} in all; ${whole(now.refused)} requests refused as overload`;
    this.panel.replaceChildren(
      tile("saved", "Blocks saved", saved(now), savings),
      tile("plans", "Plans a second", rounded(this.#rates.at(-1)?.plans), plans, trend("plans")),
      tile("forces", "Field evaluations", compact(now.forces), "Includes the maps on this page", trend("forces")),
      html("div", { id: "by-model", class: "card" }, byModel(samples, models)),
    );
  }
}
