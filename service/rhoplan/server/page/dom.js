// Elements and numbers. Strings only ever become text nodes or attribute values, never markup:
// model, feature and label names are users' text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    // The Content-Security-Policy refuses a style attribute, but not this.
    else if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const formatter = (options) => {
  const format = new Intl.NumberFormat("en-US", options);
  return (value) => (Number.isFinite(value) ? format.format(value) : "–");
};

export const whole = formatter({ maximumFractionDigits: 0 });
export const ratio = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const rounded = formatter({ maximumSignificantDigits: 3 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });

export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const note = (...text) => html("p", { class: "note" }, text);

export const problem = (error) => html("p", { class: "problem", role: "alert" }, error.message);

export const figure = (title, ...children) => html("figure", {}, html("figcaption", {}, title), children);

export const facts = (pairs) =>
  html(
    "dl",
    {},
    pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );

export function table(headings, rows) {
  const line = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html(tag, {}, cell)),
    );
  const body = html(
    "tbody",
    {},
    rows.map((row) => line("td", row)),
  );
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, line("th", headings)), body));
}

/** A command to copy, with each word quoted for a POSIX shell where it needs it. */
export function command(...words) {
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return html("code", { class: "command" }, words.map(quote).join(" "));
}
