// The table of functions.

import { element, link, remark, table } from "./dom.js";
import { bounded, count, duration, matcher, number, share, shortName, timed, wholeName } from "./format.js";
import { go, goToFunction, state } from "./state.js";

const MOST_ROWS = 500;
const REMARKS = ["began earlier", "open", "unwound", "switched off"];

/** @typedef {{ name: string, title: string, key: (row: Row) => number | null, cell: (row: Row) => string }} Column */

/** A function that has only a count has no times, and not times of zero. @param {Row} row @param {Column} column */
function cellOf(row, { name, cell }) {
  return row.calls + row.total > 0 || name === "counted" || name === "calls" ? cell(row) : "-";
}

/** @param {Profile} profile @returns {Column[]} */
function columns({ rows, total, isEstimate, isPartial = false }) {
  /** @param {string} figure */
  const marked = (figure, mayBeHigh = false, mayBeLow = false) => timed(figure, isEstimate || mayBeHigh, isEstimate || isPartial || mayBeLow);
  /** @param {"p50" | "p99" | "max"} name @param {string} title @param {(row: Row) => boolean | undefined} mayBeHigh @returns {Column} */
  const single = (name, title, mayBeHigh) => ({
    name,
    title,
    key: (row) => (isPartial ? null : row[name]),
    cell: (row) => (row[name] === null || isPartial ? "-" : (row.isPrecise ? bounded : marked)(duration(row[name]), mayBeHigh(row))),
  });
  const blocked = (/** @type {Row} */ row) => (row.blocked === null ? "?" : marked(duration(row.blocked), isPartial, row.mayBeBlockedLonger));
  /** @type {Column[]} */
  const all = [
    { name: "counted", title: "Calls in the whole run, by the counters", key: (row) => row.counted ?? 0, cell: (row) => bounded(number(row.counted ?? 0), false, !row.isCountExact) },
    { name: "calls", title: "Recorded calls that begin here", key: (row) => row.calls, cell: (row) => bounded(number(row.calls), isEstimate, isEstimate || isPartial) },
    { name: "total", title: "Time on the stack", key: (row) => row.total, cell: (row) => marked(duration(row.total), row.hasTail) },
    { name: "self", title: "Time outside recorded callees", key: (row) => row.self, cell: (row) => marked(duration(row.self), row.hasTail || isPartial, row.hasTailCallee) },
    { name: "self%", title: "Of all time in recorded calls", key: (row) => row.self, cell: (row) => marked(share(row.self, total), row.hasTail || isPartial, row.hasTailCallee) },
    { name: "blocked", title: "Time asleep, within the total", key: (row) => row.blocked, cell: blocked },
    single("p50", "The median call, within 1%", (row) => row.hasTail || row.lacksShortCalls),
    single("p99", "The 99th percentile, within 1%", (row) => row.hasTail || row.lacksShortCalls),
    single("max", "The longest call", (row) => row.hasTail),
  ];
  const lacksCalls = !state.range && !state.threads && rows.some((row) => row.counted !== row.calls || !row.isCountExact);
  const hasWaits = rows.some((row) => row.blocked !== null);
  return all.filter(({ name }) => (name !== "counted" || lacksCalls) && (name !== "blocked" || hasWaits));
}

/** @param {Row} row */
function nameCell(row) {
  const remarks = (row.remarks ?? []).flatMap((calls, index) => (calls > 0 ? `${number(calls)} ${REMARKS[index]}` : []));
  const name = link(shortName(row.function), () => goToFunction(row.function), wholeName(row.function));
  name.id = `function-${row.function}`;
  return element("span", {}, name, element("span", { className: "faint" }, remarks.length > 0 ? ` [${remarks.join(", ")}]` : ""));
}

/** @param {Profile} profile @returns {Node[]} */
export function functionTable(profile) {
  const matches = matcher(state.search);
  const rows = profile.rows.filter((row) => matches(row.function));
  if (rows.length === 0) {
    return [remark(profile.rows.length > 0 ? `No function here matches “${state.search}”.` : "No call was recorded in this range on these threads.")];
  }
  const shown = columns(profile);
  const isReversed = state.sort.startsWith("-");
  const sort = state.sort.replace(/^-/, "") || "total";
  const key = shown.find(({ name }) => name === sort)?.key;
  rows.sort((one, other) => (key ? (key(other) ?? -1) - (key(one) ?? -1) : shortName(one.function).localeCompare(shortName(other.function))));
  if (isReversed) {
    rows.reverse();
  }
  const headings = [...shown, { name: "function", title: "" }];
  const heading = (/** @type {{ name: string, title: string }} */ { name, title }) =>
    element("button", { id: `sort-${name}`, title, onclick: () => go({ sort: name === sort && !isReversed ? `-${name}` : name }) }, name);
  const first = rows.slice(0, MOST_ROWS);
  const made = table(headings.map(heading), first.map((row) => [...shown.map((column) => cellOf(row, column)), nameCell(row)]));
  const sorted = made.rows[0].cells[headings.findIndex(({ name }) => name === sort)];
  sorted?.setAttribute("aria-sort", isReversed === !key ? "descending" : "ascending");
  made.tBodies[0].rows[first.findIndex((row) => row.function === state.function)]?.setAttribute("aria-current", "true");
  const rest = rows.length - first.length;
  return rest > 0 ? [made, remark(`${count(rest, "more function")}; sort or search to see them.`)] : [made];
}
