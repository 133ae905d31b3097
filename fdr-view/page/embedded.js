// Answers from the data in the file, as the server would.

import { Mark, during, find, nearest, unpack } from "./bars.js";
import { learnNames } from "./format.js";
import { flame, functionFigures, profile, waited, walk } from "./rebuild.js";

/** Merges the bars that cannot be told apart. @param {Bar[]} row @param {number} resolution */
function coarsen(row, resolution) {
  /** @type {Bar[]} */
  const merged = [];
  for (const bar of row) {
    const last = merged.at(-1);
    if (last && bar.end - last.start < 2 * resolution) {
      const marks = last.marks | bar.marks | (last.function === bar.function ? 0 : Mark.mixed);
      merged[merged.length - 1] = { ...last, end: bar.end, calls: last.calls + bar.calls, marks };
    } else {
      merged.push(bar);
    }
  }
  return merged;
}

/** @param {Embedded} data @param {Lane} lane @param {Spot} spot @returns {Frame | null} */
function frameAt({ overview, merged }, lane, spot) {
  const found = find(lane, spot);
  if (!found) {
    return null;
  }
  const { bar, depth } = found;
  const callers = lane.rows.slice(0, depth).flatMap((row) => nearest(row, (bar.start + bar.end) / 2, Infinity) ?? []);
  const values = (/** @type {Bar} */ one, /** @type {number} */ level) =>
    lane.values?.find(([own, start]) => own === level && start === one.start)?.[2] ?? null;
  const callees = during(lane.rows[depth + 1] ?? [], [bar.start, bar.end]);
  const inCallees = callees.reduce((sum, one) => sum + Math.min(one.end, bar.end) - Math.max(one.start, bar.start), 0);
  const wait = (/** @type {WaitKind} */ kind) => (overview.hasWaits ? waited(lane, [bar.start, bar.end], kind) : null);
  return {
    stack: [...callers, bar].map((one, level) => [one.function, values(one, level)]),
    start: bar.start,
    self: bar.end - bar.start - inCallees,
    blocked: wait("blocked"),
    preempted: wait("preempted"),
    marks: bar.marks,
    task: null,
    root: bar.marks & Mark.poll ? bar.task : null,
    isEstimate: merged !== null,
  };
}

/** @param {Embedded} data @returns {Source} */
export function embedded(data) {
  const { overview, merged } = data;
  const lanes = data.lanes.map(unpack);
  const isWhole = (/** @type {Part} */ part) => !part.range && !part.threads;
  // Bars do not say which poll is a call's first.
  const isEstimate = lanes.some((lane) => lane.rows.some((row) => row.some((bar) => bar.marks & Mark.poll)));
  const isPartial = merged !== null;
  /** @param {Part} part @returns {import("./rebuild.js").Walker} */
  const walker = ({ range, threads }) => (visit) => {
    for (const lane of lanes.filter(({ thread }) => threads?.includes(thread) ?? true)) {
      walk(lane, range ?? [0, Infinity], (one, callers) => visit(one, callers, lane.thread));
    }
  };
  const isOpening = (/** @type {Spot} */ { start, end }) => start === overview.opening?.call?.start && end === overview.opening.call.end;
  return {
    canRefresh: false,
    choose() {},
    refresh: async () => null,
    progress: async () => ({ stage: "", share: 0 }),
    list: async () => [],
    async overview() {
      learnNames(data);
      return learnNames({ ...overview, isRunning: false, notices: [...(merged ? [merged] : []), ...overview.notices] });
    },
    async timeline(times, pixels, threads) {
      const resolution = (times[1] - times[0]) / pixels;
      return threads.map((thread) => ({ ...lanes[thread], rows: lanes[thread].rows.map((row) => coarsen(during(row, times), resolution)) }));
    },
    profile: async (part) => (isWhole(part) ? data.profile : { ...profile(walker(part), overview.hasWaits), isEstimate, isPartial }),
    flame: async (part) => (isWhole(part) ? data.flame : { ...flame(walker(part)), isEstimate, isPartial }),
    async function(part, number) {
      const rebuilt = functionFigures(walker(part), number, part.range?.[1] ?? Infinity);
      return isWhole(part) ? { ...rebuilt, ...data.functions[number] } : { ...rebuilt, isEstimate, isPartial };
    },
    frame: async (spot) => (lanes[spot.thread] ? frameAt(data, lanes[spot.thread], spot) : null),
    why: async (spot) => (isOpening(spot) ? { text: data.why, root: data.root } : { text: null, root: null }),
    async listing(number) {
      if (!data.places[number]) {
        throw new Error("No source line is known.");
      }
      return { place: data.places[number], line: 0, lines: [] };
    },
  };
}
