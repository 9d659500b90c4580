// Keeps the page in step with the server: the key, the list of models and the live figures.

import { KeyNeeded, hasKey, metrics, models, setKey } from "./api.js";
import { html, note, problem, ratio } from "./dom.js";
import { flowPanel } from "./flow.js";
import { Live } from "./live.js";
import { worldPanel } from "./world.js";

const POLL_MS = 2000;

const byId = (id) => document.getElementById(id);

/** Tabs for the models of one kind, over a panel for the one that the address names, as in #world=walker-walk. */
class Shelf {
  #listed = null;
  #shown = null;

  constructor(id, kind, makePanel) {
    Object.assign(this, { id, kind, makePanel });
    this.tabs = byId(id).querySelector(".tabs");
    this.panel = byId(id).querySelector(".panel");
  }

  show(everyModel) {
    const own = everyModel.filter((model) => model.kind === this.kind);
    byId(this.id).hidden = !own.length;
    const listed = JSON.stringify(own.map((model) => [model.name, model.version]));
    if (listed !== this.#listed) this.tabs.replaceChildren(...own.map((model) => this.#tab(model)));
    this.#listed = listed;
    const wanted = new URLSearchParams(location.hash.slice(1)).get(this.id);
    const chosen = own.find((model) => model.name === wanted) ?? own[0];
    own.forEach((model, index) => this.tabs.children[index].setAttribute("aria-pressed", model === chosen));
    if (chosen) this.#open(chosen);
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
    );
  }

  async #open(model) {
    if (model.name === this.#shown?.name && model.version === this.#shown.version) return;
    this.#shown = model;
    if (!this.panel.hasChildNodes()) this.panel.append(note("Measuring…"));
    this.panel.setAttribute("aria-busy", true);
    const retry = () => {
      this.#shown = null;
      this.#open(model);
    };
    const content = await this.makePanel(model).catch((error) => [
      problem(error),
      html("button", { click: retry }, "Try again"),
    ]);
    if (this.#shown !== model) return; // Another tab was chosen meanwhile.
    this.panel.replaceChildren(...content);
    this.panel.setAttribute("aria-busy", false);
  }
}

const live = new Live(byId("live").querySelector(".panel"));
const shelves = [new Shelf("world", "world_model", worldPanel), new Shelf("flow", "flow", flowPanel)];
let known = [];

function showShelves() {
  for (const shelf of shelves) shelf.show(known);
}

function setStatus(state, text) {
  Object.assign(byId("status"), { className: state, textContent: text });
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
      known = await models();
      showShelves();
      live.show(await metrics(), known);
      byId("live").hidden = false;
      setStatus("up", `${known.length} model${known.length === 1 ? "" : "s"}`);
    }
  } catch (error) {
    if (error instanceof KeyNeeded) return askForKey(); // The form starts the polling again.
    setStatus("down", `not updating: ${error.message}`);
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
