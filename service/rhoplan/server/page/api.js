// Calls to the server that sent this page.

const KEY_ITEM = "rhoplan-api-key";

export const baseUrl = new URL(".", location.href).href.replace(/\/$/, "");

export class KeyNeeded extends Error {}

export const storedKey = () => sessionStorage.getItem(KEY_ITEM);

export const hasKey = () => storedKey() !== null;

export function setKey(key) {
  // A header holds bytes, and fetch takes them one to a character.
  sessionStorage.setItem(KEY_ITEM, String.fromCharCode(...new TextEncoder().encode(key.trim())));
}

async function send(path, options = {}) {
  const headers = { ...options.headers };
  if (hasKey()) headers.Authorization = `Bearer ${storedKey()}`;
  const response = await fetch(path, { ...options, headers, cache: "no-store", signal: AbortSignal.timeout(30_000) });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({})); // A proxy's error page is not JSON.
  throw new (response.status === 401 ? KeyNeeded : Error)(detail ?? `the server answered ${response.status}`);
}

export const models = async () => (await (await send("models")).json()).models;

export const diagnose = async (model) => (await send(`diagnose?${new URLSearchParams({ model })}`)).json();

export async function infer(request) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  return (await send("infer", options)).json();
}

/** Every sample of /metrics, as {name, labels, value}. */
export async function metrics() {
  const text = await (await send("metrics")).text();
  const unescape = (value) => value.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
  return text.split("\n").flatMap((line) => {
    const [, name, labels = "", value] = /^(\w+)(?:\{(.*)\})? (\S+)$/s.exec(line) ?? [];
    const pairs = [...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((pair) => [pair[1], unescape(pair[2])]);
    return name ? [{ name, labels: Object.fromEntries(pairs), value: Number(value) }] : [];
  });
}
