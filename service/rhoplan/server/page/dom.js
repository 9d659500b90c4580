// Elements and numbers. Strings only ever become text nodes or attribute values, never markup:
// model, feature and label names are users' text.

import { KeyNeeded, Unreachable } from "./api.js";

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

/** Give `node` these children by changing only what differs, which keeps its scrolling, focus and selection. */
export function update(node, ...children) {
  const wanted = [...html("div", {}, children).childNodes];
  while (node.childNodes.length > wanted.length) node.lastChild.remove();
  wanted.forEach((fresh, index) => {
    const old = node.childNodes[index];
    if (!old) node.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Text) {
      // Text that is being copied waits until the selection is let go.
      const selected = !getSelection().isCollapsed && getSelection().containsNode(old, true);
      if (old.data !== fresh.data && !selected) old.data = fresh.data;
    } else {
      for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) {
        if (name === "style") old.style.cssText = value;
        else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      update(old, ...fresh.childNodes);
    }
  });
}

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

export const listed = (words, type) => new Intl.ListFormat("en-GB", { type }).format(words);

export const note = (...text) => html("p", { class: "note" }, text);

export const warning = (...text) => html("p", { class: "warning" }, text);

/** Text in which `this` is code. */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part));

/** An error, with a button to try again. The page presses a `.retry` itself once the server answers. */
export function problem(error, retry) {
  const passing = error instanceof Unreachable || error instanceof KeyNeeded;
  return html(
    "div",
    {},
    html("p", { class: "problem", role: "alert" }, error.message),
    retry && html("button", { type: "button", class: passing ? "retry" : "", click: retry }, "Try again"),
  );
}

/** Arrow keys, as a step to the right and a step down. */
export const onArrows = (move) => (event) => {
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (!step) return;
  event.preventDefault();
  move(...step);
};

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/**
 * `work`, never twice at once, so that dragging a control cannot fill the server's queue. The last call wins.
 * `node`, if any, is busy meanwhile.
 */
export function oneAtATime(work, node) {
  let [stale, running] = [false, false];
  return async () => {
    stale = true;
    if (running) return;
    running = true;
    node?.setAttribute("aria-busy", true);
    while (stale) {
      stale = false;
      await work();
    }
    running = false;
    node?.setAttribute("aria-busy", false);
  };
}

export const figure = (title, ...children) => html("figure", {}, html("figcaption", {}, title), children);

/** `keys` maps a series' class to its name. */
export const legend = (keys) =>
  html(
    "div",
    { class: "legend" },
    Object.entries(keys).map(([kind, name]) => html("span", { class: `key ${kind}` }, name)),
  );

export const facts = (pairs, kind = "") =>
  html(
    "dl",
    { class: kind },
    pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );

/** The last cell of a short row spans the rest. */
export function table(headings, rows) {
  const span = (cells, index) => (index === cells.length - 1 ? { colspan: headings.length - index } : {});
  const line = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell, index) => html(tag, span(cells, index), cell)),
    );
  const body = html(
    "tbody",
    {},
    rows.map((row) => line("td", row)),
  );
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, line("th", headings)), body));
}

/** A word for a POSIX shell, quoted where it needs it. */
export const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export const command = (...words) => html("code", { class: "command" }, words.map(shellWord).join(" "));
