// A thread's calls as rows of bars.

import { callLength } from "./format.js";

export const Mark = { inferred: 1, open: 2, unwound: 4, switchedOff: 8, tail: 16, poll: 32, mixed: 64 };

/** @type {[number, string][]} */
const MEANINGS = [
  [Mark.inferred, "it began earlier"],
  [Mark.open, "it had not ended"],
  [Mark.unwound, "a throw, a longjmp, a panic or its thread's end left it"],
  [Mark.switchedOff, "its function was turned off before it ended"],
  [Mark.tail, "it ended in a tail call of code that is not recorded"],
  [Mark.poll, "a poll of an async call"],
];

/** @param {number} marks */
export function meanings(marks) {
  return MEANINGS.filter(([mark]) => marks & mark).map(([, meaning]) => meaning);
}

/** @param {number} marks */
export function mayBeLonger(marks) {
  return (marks & (Mark.inferred | Mark.open | Mark.unwound | Mark.switchedOff)) !== 0;
}

/** @param {number} nanos @param {number} marks */
export function markedDuration(nanos, marks) {
  return callLength(nanos, (marks & Mark.tail) !== 0, mayBeLonger(marks));
}

/** @param {PackedLane} lane @returns {Lane} */
export function unpack(lane) {
  const rows = lane.rows.map((numbers) => {
    const row = [];
    let end = 0;
    for (let at = 0; at < numbers.length; at += 6) {
      const start = end + numbers[at];
      end = start + numbers[at + 1];
      row.push({ start, end, function: numbers[at + 2], calls: numbers[at + 3], task: numbers[at + 4], marks: numbers[at + 5] });
    }
    return row;
  });
  return { ...lane, rows };
}

/**
 * How many items lie before the first for which `isBefore` fails.
 * @template Item @param {Item[]} items @param {(item: Item) => boolean} isBefore
 */
export function partitionPoint(items, isBefore) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    [low, high] = isBefore(items[middle]) ? [middle + 1, high] : [low, middle];
  }
  return low;
}

/** The bars of a row that reach into some times. @param {Bar[]} row @param {Times} times */
export function during(row, [from, until]) {
  return row.slice(partitionPoint(row, (bar) => bar.end < from), partitionPoint(row, (bar) => bar.start <= until));
}

/** The bar that is nearest to a time, if it is within `reach`. @param {Bar[]} row @param {number} time @param {number} reach */
export function nearest(row, time, reach) {
  const next = partitionPoint(row, (bar) => bar.end < time);
  const distance = (/** @type {Bar} */ bar) => Math.max(bar.start - time, time - bar.end, 0);
  const around = row.slice(Math.max(next - 1, 0), next + 1).filter((bar) => distance(bar) <= reach);
  return around.sort((one, other) => distance(one) - distance(other)).at(0);
}

/** @param {Bar} bar @param {Spot} spot */
export function isAt(bar, spot) {
  return bar.calls === 1 && bar.function === spot.function && bar.end === spot.end && bar.start >= spot.start;
}

/** The depth and the bar of a call. @param {Lane} lane @param {Spot} spot */
export function find(lane, spot) {
  for (const [depth, row] of lane.rows.entries()) {
    const bar = during(row, [spot.end, spot.end]).find((one) => isAt(one, spot));
    if (bar) {
      return { depth, bar };
    }
  }
  return undefined;
}
