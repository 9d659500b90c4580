// Calls to the server that sent this page.

const KEY_ITEM = "rhoplan-api-key";
const WORK_MS = 30_000;
const STATUS_MS = 4000; // The list of models and the metrics wait behind no plan.

export const baseUrl = new URL(".", location.href).href.replace(/\/$/, "");

export class KeyNeeded extends Error {}

/** No answer came, so the same request may work later. */
export class Unreachable extends Error {}

/** The server, or the form, will not take a request. `pointers` are to its fields at fault, as in "/goal/x". */
export class Refused extends Error {
  constructor(message, pointers = []) {
    super(message);
    this.pointers = pointers;
  }
}

export const storedKey = () => sessionStorage.getItem(KEY_ITEM);

export const hasKey = () => storedKey() !== null;

export function setKey(key) {
  // A header holds bytes, and fetch takes them one to a character.
  sessionStorage.setItem(KEY_ITEM, String.fromCharCode(...new TextEncoder().encode(key.trim())));
}

/** The text of the reply. With `fields`, it is a POST. */
async function send(path, timeoutMs, fields) {
  const headers = hasKey() ? { Authorization: `Bearer ${storedKey()}` } : {};
  const options = { headers, cache: "no-store", signal: AbortSignal.timeout(timeoutMs) };
  if (fields) {
    Object.assign(options, { method: "POST", body: JSON.stringify(fields) });
    // A made-up state is no news of any robot, and must not raise an alert or hide one.
    Object.assign(headers, { "Content-Type": "application/json", "X-Rhoplan-Trial": "1" });
  }
  let response, text;
  try {
    response = await fetch(path, options);
    text = await response.text();
  } catch {
    throw new Unreachable("The server does not answer.");
  }
  if (response.ok) return text;
  // Anything but a problem document is a proxy's page, about a server that it cannot reach.
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw new Unreachable(`The server does not answer (status ${response.status}).`);
  }
  const { detail, errors = [] } = JSON.parse(text);
  if (response.status === 401) throw new KeyNeeded(detail);
  throw Object.assign(
    new Refused(
      detail,
      errors.map(({ pointer }) => pointer),
    ),
    { status: response.status },
  );
}

export const listing = async () => JSON.parse(await send("models", STATUS_MS));

export const diagnose = async (model) => JSON.parse(await send(`diagnose?${new URLSearchParams({ model })}`, WORK_MS));

export const infer = async (request) => JSON.parse(await send("infer", WORK_MS, request));

export const plan = async (request) => JSON.parse(await send("plan", WORK_MS, request));

/** Every sample of /metrics, as {name, labels, value}. */
export async function metrics() {
  const text = await send("metrics", STATUS_MS);
  const unescape = (value) => value.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
  return text.split("\n").flatMap((line) => {
    const [, name, labels = "", value] = /^(\w+)(?:\{(.*)\})? (\S+)$/s.exec(line) ?? [];
    const pairs = [...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((pair) => [pair[1], unescape(pair[2])]);
    return name ? [{ name, labels: Object.fromEntries(pairs), value: Number(value) }] : [];
  });
}
