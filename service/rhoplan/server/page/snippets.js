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
  return `{${Object.entries(value)
    .map((pair) => pair.map(literal).join(": "))
    .join(", ")}}`;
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
    this.buttons = Object.keys(LANGUAGES).map(button);
    this.node = html("div", { class: "snippets" }, html("div", { class: "tabs" }, this.buttons, this.said), this.text);
  }

  /** `request` is null while the form cannot be read. */
  show(request) {
    if (this.text.contains(getSelection().anchorNode)) getSelection().empty(); // Or the old request would stay.
    this.#request = request;
    for (const button of this.buttons) button.disabled = !request;
    update(this.text, request ? LANGUAGES[this.#language](request) : "There is no request until the form is right.");
    update(this.said);
  }

  async #copy(language) {
    this.#language = language;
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
