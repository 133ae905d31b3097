// Works out the figures of a part from bars, where there is no server to ask.

import { Mark, during, mayBeLonger, partitionPoint } from "./bars.js";
import { isCoarse } from "./format.js";

/** A bar's share of a part. @typedef {{ bar: Bar, total: number, self: number, calls: number, blocked: number | null, isTimed: boolean }} Visit */

/** The time of one kind in some times, unless the log does not say. @param {Lane} lane @param {Times} times @param {WaitKind} kind */
export function waited({ waits }, [from, until], kind) {
  let sum = 0;
  for (let at = partitionPoint(waits, (wait) => wait[1] <= from); waits[at]?.[0] < until; at++) {
    const [start, end, own, length] = waits[at];
    if (own === "unknown") {
      return null;
    }
    sum += own === kind ? ((Math.min(end, until) - Math.max(start, from)) * length) / Math.max(end - start, 1) : 0;
  }
  return sum;
}

/**
 * Gives `visit` each single call in `times` after its callers, with them. A merged bar says too little of its calls.
 * @param {Lane} lane @param {Times} times @param {(visit: Visit, callers: Bar[]) => void} visit
 */
export function walk(lane, times, visit) {
  const rows = lane.rows.map((row) => during(row, times));
  const next = rows.map(() => 0);
  const length = (/** @type {Bar} */ bar) => Math.min(bar.end, times[1]) - Math.max(bar.start, times[0]);
  /** @type {Bar[]} */
  const callers = [];
  const isSingle = (/** @type {Bar} */ bar) => bar.calls === 1;
  const descend = (/** @type {Bar} */ bar) => {
    const depth = callers.length + 1;
    const callees = [];
    for (let one = rows[depth]?.[next[depth]]; one && (one.start < bar.end || one.end <= bar.end); one = rows[depth][next[depth]]) {
      // Earlier ones lie under a merged bar.
      if (isSingle(one) && one.start >= bar.start) {
        callees.push(one);
      }
      next[depth]++;
    }
    const hasEntry = bar.start >= times[0] && !(bar.marks & Mark.inferred);
    visit(
      {
        bar,
        total: length(bar),
        self: Math.max(callees.reduce((rest, callee) => rest - length(callee), length(bar)), 0),
        calls: hasEntry ? bar.calls : 0,
        blocked: waited(lane, [Math.max(bar.start, times[0]), Math.min(bar.end, times[1])], "blocked"),
        isTimed: hasEntry && bar.end <= times[1] && !mayBeLonger(bar.marks) && !(bar.marks & Mark.poll) && !isCoarse(),
      },
      callers,
    );
    callers.push(bar);
    callees.forEach(descend);
    callers.pop();
  };
  rows[0]?.filter(isSingle).forEach(descend);
}

/** @typedef {(visit: (visit: Visit, callers: Bar[], thread: number) => void) => void} Walker */

/** @param {Walker} walker @param {boolean} hasWaits @returns {Profile} */
export function profile(walker, hasWaits) {
  /** @type {Map<number, { row: Row, durations: number[] }>} */
  const all = new Map();
  let total = 0;
  walker((visit, callers) => {
    const number = visit.bar.function;
    const empty = { function: number, calls: 0, total: 0, self: 0, blocked: hasWaits ? 0 : null, p50: null, p99: null, max: null };
    /** @type {{ row: Row, durations: number[] }} */
    const { row, durations } = all.get(number) ?? { row: empty, durations: [] };
    all.set(number, { row, durations });
    row.calls += visit.calls;
    row.self += visit.self;
    row.hasTail ||= (visit.bar.marks & Mark.tail) !== 0;
    total += visit.self;
    if (!callers.some((caller) => caller.function === number)) {
      row.total += visit.total;
      row.blocked = row.blocked === null || visit.blocked === null ? null : row.blocked + visit.blocked;
    }
    const caller = all.get(callers.at(-1)?.function ?? -1);
    if (caller && visit.bar.marks & Mark.tail) {
      caller.row.hasTailCallee = true;
    }
    if (visit.isTimed) {
      durations.push(visit.total);
    }
  });
  const rows = [...all.values()].map(({ row, durations }) => {
    durations.sort((one, other) => one - other);
    const at = (/** @type {number} */ percent) => durations[Math.floor((durations.length * percent) / 100)] ?? null;
    return { ...row, p50: at(50), p99: at(99), max: durations.at(-1) ?? null };
  });
  return { total, rows };
}

/** @param {Walker} walker @returns {Flame} */
export function flame(walker) {
  /** @typedef {{ node: FlameNode, callees: Map<number, Branch> }} Branch */
  /** @type {Map<number, Branch>[]} */
  const path = [new Map()];
  walker(({ bar, total, self, calls }, { length: depth }) => {
    /** @type {Branch} */
    const branch = path[depth].get(bar.function) ?? { node: [depth, bar.function, 0, 0, 0, false], callees: new Map() };
    path[depth].set(bar.function, branch);
    const [, , totals, selves, counts, hasTail] = branch.node;
    branch.node = [depth, bar.function, totals + total, selves + self, counts + calls, hasTail || (bar.marks & Mark.tail) !== 0];
    path[depth + 1] = branch.callees;
  });
  /** @param {Map<number, Branch>} branches @returns {FlameNode[]} */
  const flatten = (branches) =>
    [...branches.values()].sort((one, other) => other.node[2] - one.node[2]).flatMap(({ node, callees }) => [node, ...flatten(callees)]);
  return { nodes: flatten(path[0]), notice: null };
}

/** As many as the server's histograms have for each doubling. */
export const BINS = 4;
const SLOWEST_CALLS = 10;

/** @param {Walker} walker @param {number} number @param {number} until @returns {FunctionFigures} */
export function functionFigures(walker, number, until) {
  /** @type {Map<number, number>} */
  const bins = new Map();
  /** @type {Map<number | null, Edge>[]} */
  const [callers, callees] = [new Map(), new Map()];
  /** @type {Spot[]} */
  const calls = [];
  walker((visit, stack, thread) => {
    const { bar } = visit;
    const caller = stack.at(-1)?.function ?? null;
    const add = (/** @type {Map<number | null, Edge>} */ edges, /** @type {number | null} */ other) => {
      const isInner = stack.some((one, depth) => one.function === bar.function && (stack[depth - 1]?.function ?? null) === caller);
      const [, count, total] = edges.get(other) ?? [other, 0, 0];
      edges.set(other, [other, count + visit.calls, total + (isInner ? 0 : visit.total)]);
    };
    if (caller === number) {
      add(callees, bar.function);
    }
    if (bar.function !== number) {
      return;
    }
    add(callers, caller);
    if (visit.isTimed) {
      const bin = Math.floor(Math.log2(Math.max(visit.total, 1)) * BINS);
      bins.set(bin, (bins.get(bin) ?? 0) + 1);
    }
    if (bar.end <= until) {
      const mayBeShorter = (bar.marks & Mark.tail) !== 0;
      const isPoll = (bar.marks & Mark.poll) !== 0;
      calls.push({ thread, function: number, start: bar.start, end: bar.end, mayBeShorter, mayBeLonger: isPoll || mayBeLonger(bar.marks) });
    }
  });
  const sorted = (/** @type {Map<number | null, Edge>} */ edges) => [...edges.values()].sort((one, other) => other[2] - one[2]);
  return {
    bins: [...bins].sort((one, other) => one[0] - other[0]),
    callers: sorted(callers),
    callees: sorted(callees),
    slowest: calls.sort((one, other) => other.end - other.start - (one.end - one.start)).slice(0, SLOWEST_CALLS),
  };
}
