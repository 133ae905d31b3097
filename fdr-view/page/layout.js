// Where the parts of the timeline lie.

export const RULER = 22;
/** A lane has a heading, a strip of waits and events, and a row for each depth. */
export const HEADING = 17;
export const STRIP = 9;
export const ROW = 16;
const MARGIN = 6;

/** @typedef {{ thread: number, top: number, bottom: number }} Place */

/** Each lane's place before scrolling. @param {Overview} overview @param {number[] | null} shown @returns {Place[]} */
export function places(overview, shown) {
  const all = [];
  let top = RULER;
  for (const [thread, { depth }] of overview.threads.entries()) {
    if (shown?.includes(thread) ?? true) {
      const bottom = top + HEADING + STRIP + depth * ROW + MARGIN;
      all.push({ thread, top, bottom });
      top = bottom;
    }
  }
  return all;
}

/** @param {Place} place @param {number} depth */
export function rowTop(place, depth) {
  return place.top + HEADING + STRIP + depth * ROW;
}

/** Round times at which the ruler has a tick, and their distance. @param {Times} view @param {number} width */
export function ticks([from, until], width) {
  const least = Math.max(((until - from) * 120) / width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const times = [];
  for (let time = Math.ceil(from / step) * step; time <= until; time += step) {
    times.push(time);
  }
  return { times, step };
}
