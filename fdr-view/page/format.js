// Figures and names as the commands print them.

/** @type {Record<string, [string, string]>} */
let names = {};

/** Keeps the names that an answer brings. @template {Named} Answer @param {Answer} answer */
export function learnNames(answer) {
  Object.assign(names, answer.names);
  return answer;
}

export function forgetNames() {
  names = {};
}

/** @param {number} number */
export function shortName(number) {
  return names[number]?.[0] ?? "";
}

/** @param {number} number */
export function wholeName(number) {
  return names[number]?.[1] ?? "";
}

/** Whether a function has the text, in which `*` stands for any. @param {string} search */
export function matcher(search) {
  const pieces = search.trim().split("*").map((piece) => piece.replace(/[^\w\s]/g, "\\$&"));
  const pattern = new RegExp(pieces.join(".*"), "i");
  /** @type {Map<number, boolean>} */
  const known = new Map();
  return (/** @type {number} */ number) => {
    const matches = known.get(number) ?? (pattern.test(wholeName(number)) || pattern.test(shortName(number)));
    known.set(number, matches);
    return matches;
  };
}

/** Rounds a tie to the even digit, as Rust does. @param {number} value @param {number} decimals */
function fixed(value, decimals) {
  const isTie = (value * 2 ** (decimals + 1)) % 2 === 1;
  const scale = 10 ** decimals;
  return (isTie ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(decimals);
}

/** @param {number} nanos */
export function duration(nanos) {
  if (nanos < 1000) {
    return `${Math.round(nanos)} ns`;
  }
  const [scale, unit] = nanos < 999_500 ? [1e3, "us"] : nanos < 999_500_000 ? [1e6, "ms"] : [1e9, "s"];
  const value = nanos / scale;
  return `${fixed(value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${unit}`;
}

/** The length of a tick, if the log's clock was coarse. @type {number | null} */
let resolution = null;

/** @param {number | null} tick */
export function setResolution(tick) {
  resolution = tick;
}

export function isCoarse() {
  return resolution !== null;
}

/** Marks a time, or a share of one, that is not exact. None is by a coarse clock. @param {string} figure */
export function timed(figure, mayBeHigh = false, mayBeLow = false) {
  return bounded(figure, mayBeHigh || isCoarse(), mayBeLow || isCoarse());
}

/** That of one call. One that took no tick of a coarse clock is only known to be shorter. @param {number} nanos */
export function callLength(nanos, mayBeHigh = false, mayBeLow = false) {
  return resolution !== null && nanos === 0 && !mayBeLow ? `<${duration(resolution)}` : timed(duration(nanos), mayBeHigh, mayBeLow);
}

/** A moment, in the form that `--from` takes. @param {number} nanos */
export function moment(nanos, decimals = 9) {
  const digits = String(Math.round(nanos)).padStart(10, "0");
  return `${digits.slice(0, -9)}${decimals > 0 ? "." : ""}${digits.slice(-9).slice(0, decimals)}s`;
}

/** @param {number} value */
export function number(value) {
  return Math.round(value).toLocaleString("en-US");
}

/** @param {number} value @param {string} noun */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} part @param {number} whole */
export function share(part, whole) {
  return `${(Math.floor((1000 * part) / Math.max(whole, 1)) / 10).toFixed(1)}%`;
}

/** Marks a figure that is not exact. @param {string} figure */
export function bounded(figure, mayBeHigh = false, mayBeLow = false) {
  return (mayBeHigh && mayBeLow ? "~" : mayBeHigh ? "<=" : mayBeLow ? ">=" : "") + figure;
}
