// Keeps the page in step with the server: the key, the list of models and the live figures.

import { KeyNeeded, hasKey, listing, metrics, setKey } from "./api.js";
import { canFly } from "./arena.js";
import { html, note, problem, ratio, update } from "./dom.js";
import { flowPanel } from "./flow.js";
import { Live } from "./live.js";
import { planPanel } from "./planner.js";
import { worldPanel } from "./world.js";

const POLL_MS = 2000;

const byId = (id) => document.getElementById(id);

/** A place for one model's panel, which is made again whenever `identify` gives something new. */
class Slot {
  #shown = null;

  constructor(node, makePanel, identify = ({ name, version }) => [name, version]) {
    Object.assign(this, { node, makePanel, identify });
  }

  async open(model) {
    const identity = JSON.stringify(this.identify(model));
    if (identity === this.#shown?.identity) return;
    const shown = (this.#shown = { identity });
    if (!this.node.hasChildNodes()) this.node.append(note("Measuring…"));
    this.node.setAttribute("aria-busy", true);
    const retry = () => {
      this.#shown = null;
      showShelves();
    };
    const content = await this.makePanel(model).catch((error) => [problem(error, retry)]);
    if (this.#shown !== shown) return; // Another tab was chosen meanwhile.
    this.node.replaceChildren(...content.flat(Infinity).filter(Boolean));
    this.node.setAttribute("aria-busy", false);
  }
}

/** Tabs for the models of one kind, over panels for the one that the address names, as in #world=walker-walk. */
class Shelf {
  #listed = null;

  constructor(id, kind, slots) {
    Object.assign(this, { id, kind, slots });
    this.tabs = byId(id).querySelector(".tabs");
  }

  show({ models, default: usual }) {
    const own = models.filter((model) => model.kind === this.kind);
    byId(this.id).hidden = !own.length;
    const listed = JSON.stringify(own.map((model) => [model.name, model.version]));
    if (listed !== this.#listed) this.tabs.replaceChildren(...own.map((model) => this.#tab(model)));
    this.#listed = listed;
    const named = (wanted) => own.find(({ name }) => name === wanted);
    const wanted = new URLSearchParams(location.hash.slice(1)).get(this.id);
    const chosen = named(wanted) ?? own.find(canFly) ?? named(usual) ?? own[0];
    own.forEach((model, index) => this.tabs.children[index].setAttribute("aria-pressed", model === chosen));
    if (chosen) for (const slot of this.slots) slot.open(chosen);
  }

  #tab(model) {
    const click = () => {
      const choices = new URLSearchParams(location.hash.slice(1));
      choices.set(this.id, model.name);
      location.replace(`#${choices}`);
    };
    return html(
      "button",
      { click },
      html("span", {}, model.name),
      model.rho && html("small", {}, `ρ ${ratio(model.rho)}`),
      model.controls === false && html("small", { class: "weak" }, "does not control"),
    );
  }
}

const panelOf = (id) => byId(id).querySelector(".panel");
const live = new Live(panelOf("live"));
// A new version of a model must not wipe a task that is being typed.
const layout = ({ name, observation, presets, controls }) => [name, observation, presets, controls];
const worldSlots = [new Slot(byId("plan"), planPanel, layout), new Slot(panelOf("world"), worldPanel)];
const shelves = [
  new Shelf("world", "world_model", worldSlots),
  new Shelf("flow", "flow", [new Slot(panelOf("flow"), flowPanel)]),
];
let known = { models: [] };
let answered = null; // When the server last did.

function showShelves() {
  for (const shelf of shelves) shelf.show(known);
}

function showRefused({ models, refused }) {
  const line = ([name, why]) =>
    html("li", {}, why, models.some((model) => model.name === name) && ". An older version is still served.");
  byId("refused").hidden = !Object.keys(refused).length;
  update(byId("refused"), html("b", {}, "Not loaded"), html("ul", {}, Object.entries(refused).map(line)));
}

function setStatus(state, text, outage = "") {
  byId("status").className = state;
  update(byId("status"), text);
  update(byId("outage"), outage);
  byId("outage").hidden = !outage;
  document.body.classList.toggle("stale", state !== "up");
  if (state !== "up") live.interrupt();
}

function askForKey() {
  setStatus("down", "locked");
  if (hasKey()) byId("key-note").textContent = "The server refused that key.";
  byId("key-form").hidden = false;
  byId("key").select();
}

async function poll() {
  // A link cannot carry the key.
  for (const link of document.querySelectorAll(".keyless")) link.hidden = hasKey();
  try {
    if (!document.hidden) {
      known = await listing();
      showShelves();
      showRefused(known);
      live.show(await metrics(), known.models);
      byId("live").hidden = false;
      answered = new Date();
      setStatus("up", `${known.models.length} model${known.models.length === 1 ? "" : "s"}`);
      for (const button of document.querySelectorAll("button.retry")) button.click();
    }
  } catch (error) {
    if (error instanceof KeyNeeded) return askForKey(); // The form starts the polling again.
    const since = answered ? ` What is shown is from ${answered.toLocaleTimeString()}.` : "";
    setStatus("down", "not updating", error.message + since);
  }
  setTimeout(poll, POLL_MS);
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  byId("key-form").hidden = true;
  poll();
});
addEventListener("hashchange", showShelves);
poll();
