// A constraint as a function, for drawing it. The language is planning/expressions.py's, whose parser has already
// accepted the text. A test holds the two together.

const TOKEN =
  /0[box][\da-f_]+|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[+-]?[\d_]+)?|[\p{L}_][\p{L}\p{N}_]*|\*\*|[<>]=?|\S/giu;

const OPERATORS = {
  "+": (a, b) => (place) => a(place) + b(place),
  "-": (a, b) => (place) => a(place) - b(place),
  "*": (a, b) => (place) => a(place) * b(place),
  "/": (a, b) => (place) => a(place) / b(place),
  "**": (a, b) => (place) => a(place) ** b(place),
};

const wrap = (angle) => angle - 2 * Math.PI * Math.round(angle / (2 * Math.PI));
const { abs, min, max, sqrt, exp, log, sin, cos, tanh, atan2, hypot } = Math;
const FUNCTIONS = { abs, min, max, sqrt, exp, log, sin, cos, tanh, atan2, hypot, wrap };

/**
 * A function from a place to the constraint's least slack there, which is negative where it is broken.
 * `lookUp` is given each name, such as "vx" or "action[0]", and returns a function from a place to its value.
 */
export function slackOf(text, lookUp) {
  const tokens = text.normalize("NFKC").match(TOKEN);
  const take = (...wanted) => wanted.includes(tokens[0]) && tokens.shift();
  const numeral = (token) => Number(token.replaceAll("_", ""));

  const chain = (operators, operand) => () => {
    let left = operand();
    for (let operator; (operator = take(...operators));) left = OPERATORS[operator](left, operand());
    return left;
  };
  const sum = chain(["+", "-"], chain(["*", "/"], signed));

  // As in Python, -a**b is -(a**b), and a**b**c is a**(b**c).
  function signed() {
    const sign = take("+", "-");
    if (sign) return OPERATORS[sign](() => 0, signed());
    const base = atom();
    return take("**") ? OPERATORS["**"](base, signed()) : base;
  }

  function atom() {
    const token = tokens.shift();
    if (token === "(") return closed(sum(), ")");
    if (/^[\d.]/.test(token)) {
      const value = numeral(token);
      return () => value;
    }
    if (take("[")) return lookUp(`${token}[${closed(sum(), "]")()}]`);
    if (!take("(")) return lookUp(token);
    if (!Object.hasOwn(FUNCTIONS, token)) throw new SyntaxError(`no function ${token}`);
    const operands = [sum()];
    while (take(",") && tokens[0] !== ")") operands.push(sum());
    return closed((place) => FUNCTIONS[token](...operands.map((operand) => operand(place))), ")");
  }

  function closed(inside, bracket) {
    if (!take(bracket)) throw new SyntaxError(`expected ${bracket}`);
    return inside;
  }

  // Brackets round a whole comparison are the only ones that may hold a < or a >.
  const depths = () => {
    let depth = 0;
    return tokens.map((token) => (depth += (token === "(") - (token === ")")));
  };
  const around = depths()[tokens.findIndex((token) => /^[<>]/.test(token))];
  tokens.splice(0, around);

  const slacks = [];
  for (let left = sum(), comparison; (comparison = take("<", "<=", ">", ">="));) {
    const right = sum();
    slacks.push(comparison[0] === "<" ? OPERATORS["-"](right, left) : OPERATORS["-"](left, right));
    left = right;
  }
  return (place) => min(...slacks.map((slack) => slack(place)));
}
