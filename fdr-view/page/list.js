// The list of a directory's logs.

import { element, table } from "./dom.js";
import { bounded, duration } from "./format.js";

/** @param {string} log @param {string} text */
function opener(log, text) {
  return element("a", { href: `#${new URLSearchParams({ log })}` }, text);
}

/** @param {ListRow[]} rows @returns {Node[]} */
export function logList(rows) {
  const cells = rows.map((row) => [
    typeof row.duration === "number" ? bounded(duration(row.duration), false, row.cause === "hang") : "",
    row.cause,
    row.date ?? "",
    row.function ?? "",
    opener(row.name, row.name),
  ]);
  return [table(["duration", "cause", "when", "function", "log"], cells), element("p", {}, opener("", "Open them all as one"))];
}
