// The build's check of a model, and how the model says that each action moves each column.

import { sparkline } from "./chart.js";
import { html, note, prose, rounded, warning } from "./dom.js";
import { CHECK, RESPONSES } from "./words.js";

export function checkSection({ passed, verdict, causes, trials, arrived, stayed, responses }) {
  return html(
    "section",
    { id: "check" },
    html("h3", { class: "title" }, "Can the model be trusted to control?"),
    passed ? html("p", { class: "advice" }, prose(verdict)) : warning(prose(verdict)),
    causes.length > 0 &&
      html(
        "ul",
        {},
        causes.map((cause) => html("li", {}, prose(cause))),
      ),
    note(CHECK, trials > 0 && ` Of ${trials} trials, ${arrived} arrived, and ${stayed} never went far from the data.`),
    responses.length > 0 && [note(RESPONSES), html("div", { class: "paths responses" }, responses.map(response))],
  );
}

function response({ action, column, steps, spread, gain, told }) {
  const title = `${action} → ${column}`;
  const settles = gain === null ? "does not settle" : `gain ${rounded(gain)}`;
  return html(
    "div",
    { class: `response ${told ? "accent" : "untold"}` },
    html("b", { title }, title),
    sparkline([0, ...steps], { level: 0, spread: [0, ...spread] }),
    note(told ? `${rounded(steps.at(-1))} after ${steps.length} decisions; ${settles}` : "The log cannot tell this."),
  );
}
