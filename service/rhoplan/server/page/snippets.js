// A request to /plan, as text to paste. The key is never in it: both forms read RHOPLAN_API_KEY.

import { baseUrl, hasKey } from "./api.js";
import { html, shellWord, update } from "./dom.js";

const given = (request) => Object.entries(request).filter(([, value]) => value !== undefined);

function curl(request) {
  const fields = given(request).map(([name, value]) => `  "${name}": ${JSON.stringify(value)}`);
  const key = hasKey() ? ' -H "Authorization: Bearer $RHOPLAN_API_KEY"' : "";
  return `curl ${shellWord(`${baseUrl}/plan`)}${key} -d ${shellWord(`{\n${fields.join(",\n")}\n}`)}`;
}

function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value); // JSON's escapes are all Python's too.
  return `{${Object.entries(value).map((pair) => pair.map(literal).join(": ")).join(", ")}}`;
}

function python(request) {
  const fields = given(request).map(([name, value]) => `    ${name}=${literal(value)},`);
  const call = `plan = Client(${literal(baseUrl)}).plan(`;
  return ["from rhoplan_client import Client", "", call, ...fields, ")", "print(plan.action)"].join("\n");
}

const LANGUAGES = { curl, Python: python };

export class Snippets {
  #request = null;
  #language = "curl";

  constructor() {
    this.text = html("pre", { tabindex: 0, "aria-label": "The request" });
    this.said = html("span", { class: "note", role: "status" });
    const button = (language) =>
      html("button", { type: "button", click: () => this.#copy(language) }, `Copy as ${language}`);
    const buttons = html("div", { class: "tabs" }, Object.keys(LANGUAGES).map(button), this.said);
    this.node = html("div", { class: "snippets" }, buttons, this.text);
  }

  show(request) {
    if (this.text.contains(getSelection().anchorNode)) getSelection().empty(); // Or the old request would stay.
    this.#request = request;
    update(this.text, LANGUAGES[this.#language](request));
    update(this.said);
  }

  async #copy(language) {
    this.#language = language;
    if (!this.#request) return;
    this.show(this.#request);
    try {
      await navigator.clipboard.writeText(this.text.textContent);
      update(this.said, "Copied.");
    } catch {
      getSelection().selectAllChildren(this.text); // Over plain HTTP, a browser lends its clipboard to localhost alone.
      update(this.said, "Selected: now copy it.");
    }
  }
}
