// Tabs for the models of one kind, over panels for the one that the address names, as in #world=walker-walk.

import { html, note, problem, ratio, update } from "./dom.js";
import { canFly } from "./flight.js";
import { CONTROL } from "./words.js";

const choices = () => new URLSearchParams(location.hash.slice(1));

/** A place for one model's panel, which is made again whenever `identify` gives something new. */
export class Slot {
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
      this.open(model);
    };
    const content = await this.makePanel(model).catch((error) => [problem(error, retry)]);
    if (this.#shown !== shown) return; // Another tab was chosen meanwhile.
    this.node.replaceChildren(...content.flat(Infinity).filter(Boolean));
    this.node.setAttribute("aria-busy", false);
  }
}

export class Shelf {
  #listed = null;
  #chosen = null; // Its tab.

  constructor(section, kind, slots) {
    Object.assign(this, { section, kind, slots });
    this.tabs = section.querySelector(".tabs");
    this.unknown = section.querySelector(".unknown");
  }

  show({ models, default: usual }) {
    const own = models.filter((model) => model.kind === this.kind);
    const listed = JSON.stringify(own.map((model) => [model.name, model.version]));
    if (listed !== this.#listed) this.tabs.replaceChildren(...own.map((model) => this.#tab(model)));
    this.#listed = listed;

    const named = (name) => own.find((model) => model.name === name);
    const wanted = choices().get(this.section.id);
    const chosen = wanted ? named(wanted) : (own.find(canFly) ?? named(usual) ?? own[0]);
    this.section.hidden = !own.length && !wanted;
    this.unknown.hidden = Boolean(chosen);
    update(this.unknown, !chosen && `The address names “${wanted}”, and this server has no such model of this kind.`);
    for (const slot of this.slots) {
      slot.node.hidden = !chosen;
      if (chosen) slot.open(chosen);
    }
    this.#press(this.tabs.children[own.indexOf(chosen)]);
  }

  #press(chosen) {
    for (const tab of this.tabs.children) tab.setAttribute("aria-pressed", tab === chosen);
    // On a phone the tabs are one row that scrolls. scrollIntoView would move the page too.
    if (chosen && chosen !== this.#chosen) this.tabs.scrollLeft = chosen.offsetLeft - this.tabs.offsetLeft - 40;
    this.#chosen = chosen;
  }

  #tab(model) {
    const click = () => {
      const next = choices();
      next.set(this.section.id, model.name);
      location.replace(`#${next}`);
    };
    const control = CONTROL[model.controls]; // A flow network has none.
    return html(
      "button",
      { click },
      html("span", {}, model.name),
      model.rho && html("small", {}, `ρ ${ratio(model.rho)}`),
      control && html("small", { class: control.kind }, control.label),
      model.checked === false && html("small", { class: "weak" }, "failed its check"),
    );
  }
}
