// From what a user typed to numbers and names. What could be read in two ways is refused.

const MAX_NAME = 60;
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** NaN unless it is one finite decimal number. A browser's own number field would drop the comma of 1,5. */
function decimal(text) {
  const plain = text.trim().replace("−", "-");
  return DECIMAL.test(plain) && Number.isFinite(Number(plain)) ? Number(plain) : NaN;
}

export function number(text, title) {
  if (!Number.isNaN(decimal(text))) return decimal(text);
  throw new Error(`${title} needs a number${text.trim() && ` like 1.5, and has “${text}”`}.`);
}

/** One number, or a list with one for each decision. */
export function series(text, title) {
  // A comma without a space could be a decimal one.
  const numbers = text
    .trim()
    .replace(/^\[(.*)\]$/, "$1")
    .split(/,\s+/)
    .map(decimal);
  if (numbers.some(Number.isNaN)) throw new Error(`${title} should be like “0.5”, or “0.5, 0.6” with the space.`);
  return numbers.length > 1 ? numbers : numbers[0];
}

/** As a field shows it: five digits, or thousandths where a coordinate is large. */
export function short(value) {
  if (!Number.isFinite(value)) return "";
  return String(Number(Math.abs(value) < 100 ? value.toPrecision(5) : value.toFixed(3)));
}

export const linesOf = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** Undefined if there are none, which leaves the field out of a request. */
function byName(pairs, title) {
  const twice = pairs.find(([name], index) => pairs.findIndex(([other]) => other === name) < index);
  if (twice) throw new Error(`Two ${title} are named “${twice[0]}”.`);
  return pairs.length ? Object.fromEntries(pairs) : undefined;
}

/** Lines of `name: expression`. A line without a name is its own. */
export function expressions(text, title) {
  const pair = (line) => /^([^:]+?)\s*:\s*(.*)$/.exec(line)?.slice(1) ?? [line.slice(0, MAX_NAME), line];
  return byName(linesOf(text).map(pair), title);
}

/** Lines of `name = numbers`. */
export function parameters(text) {
  const pair = (line) => {
    const [, name, numbers] = /^(.+?)\s*[:=](.*)$/.exec(line) ?? [];
    if (!name) throw new Error(`“${line}” should be like “a = 0.5”.`);
    return [name, series(numbers, `The parameter “${name}”`)];
  };
  return byName(linesOf(text).map(pair), "parameters");
}
