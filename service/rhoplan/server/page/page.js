// Keeps the page in step with the server: the key, the list of models and the live figures.

import { KeyNeeded, hasKey, listing, metrics, setKey, storedKey } from "./api.js";
import { html, oneAtATime, update } from "./dom.js";
import { flowPanel } from "./flow.js";
import { Live } from "./live.js";
import { planPanel } from "./planner.js";
import { Shelf, Slot } from "./shelf.js";
import { worldPanel } from "./world.js";

const POLL_MS = 2000;
// The fields of /models that the planning panel is made from.
const LAYOUT = "name observation quaternion action_names disturbance_names presets goal controls checked".split(" ");

const byId = (id) => document.getElementById(id);

const panelOf = (id) => byId(id).querySelector(".panel");
const live = new Live(panelOf("live"));
// A new version of a model must not take the form from under a user who is typing or flying.
const layout = (model) => LAYOUT.map((field) => model[field]);
const worldSlots = [new Slot(byId("plan"), planPanel, layout), new Slot(panelOf("world"), worldPanel)];
const shelves = [
  new Shelf(byId("world"), "world_model", worldSlots),
  new Shelf(byId("flow"), "flow", [new Slot(panelOf("flow"), flowPanel)]),
];
let known = null; // The last reply of /models.
let answered = null; // When the server last did.

const age = () => (answered ? ` What is shown is from ${answered.toLocaleTimeString()}.` : "");

function showShelves() {
  if (known) for (const shelf of shelves) shelf.show(known);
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
  setStatus("down", "locked", answered ? `The server needs its key.${age()}` : "");
  if (hasKey()) update(byId("key-note"), "The server refused that key.");
  if (!byId("key-form").hidden) return;
  byId("key-form").hidden = false;
  // Or the rest of a task that is being typed would go into the key.
  if (!document.activeElement.closest(".task")) byId("key").select();
}

async function refresh() {
  // A link cannot carry the key.
  for (const link of document.querySelectorAll(".keyless")) link.hidden = hasKey();
  const key = storedKey();
  try {
    known = await listing();
    byId("key-form").hidden = true;
    showShelves();
    showRefused(known);
    live.show(await metrics(), known.models);
    byId("live").hidden = false;
    answered = new Date();
    setStatus("up", `${known.models.length} model${known.models.length === 1 ? "" : "s"}`);
    for (const button of document.querySelectorAll("button.retry")) button.click();
  } catch (error) {
    if (!(error instanceof KeyNeeded)) setStatus("down", "not updating", error.message + age());
    else if (key === storedKey()) askForKey();
  }
}

const poll = oneAtATime(refresh);

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  byId("key-form").hidden = true;
  poll();
});
addEventListener("hashchange", showShelves);
// Also while locked, since the server may come back with the key that it had.
setInterval(() => document.hidden || poll(), POLL_MS);
poll();
