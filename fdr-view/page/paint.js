// Draws the timeline.

import { Mark, during, isAt, markedDuration } from "./bars.js";
import { sharpContext } from "./dom.js";
import { count, duration, matcher, moment, shortName } from "./format.js";
import { HEADING, ROW, RULER, STRIP, rowTop, ticks } from "./layout.js";
import { ALARM, EVENT, OFF, WAIT_COLOURS, colourOf, hatching, label, theme } from "./palette.js";

/** @typedef {import("./layout.js").Place} Place */
/**
 * @typedef {{ overview: Overview, view: Times, places: Place[], scroll: number, height: number, lanes: Map<number, Lane>,
 *   range: Times | null, call: Spot | null, task: number | null, function: number | null, search: string }} Scene
 */

export const GAP_WORDS = {
  overwritten: "overwritten: the ring has wrapped",
  lost: "lost: these calls could not be recorded",
  outside: "not in this snapshot",
  late: "late tick: calls of this time are all at its start",
};

class Painter {
  /** @param {CanvasRenderingContext2D} context @param {Times} view @param {number} width */
  constructor(context, view, width) {
    this.context = context;
    this.view = view;
    this.width = width;
    this.colours = theme();
    this.unmeasured = hatching(context, this.colours.faint);
  }

  /** @param {number} time */
  x(time) {
    const x = ((time - this.view[0]) * this.width) / (this.view[1] - this.view[0]);
    return Math.min(Math.max(x, -20), this.width + 20);
  }

  /** @param {string | CanvasPattern} style @param {number} x @param {number} y @param {number} width @param {number} height */
  box(style, x, y, width, height) {
    this.context.fillStyle = style;
    this.context.fillRect(x, y, width, height);
  }

  /** @param {string | CanvasPattern} style @param {number} start @param {number} end @param {number} y @param {number} height */
  stretch(style, start, end, y, height) {
    this.box(style, this.x(start), y, Math.max(this.x(end) - this.x(start), 1), height);
  }

  /** @param {string} colour @param {string} text @param {number} x @param {number} y */
  text(colour, text, x, y, room = this.width) {
    this.context.fillStyle = colour;
    label(this.context, text, x, y, room);
  }

  /** @param {Bar} bar @param {number} y */
  bar(bar, y) {
    const [left, right] = [this.x(bar.start), this.x(bar.end)];
    const isMerged = bar.calls > 1;
    const width = Math.max(right - left - (!isMerged && right - left > 3 ? 1 : 0), 1);
    this.box(colourOf(bar.function, isMerged), left, y + (isMerged ? 2 : 0), width, ROW - (isMerged ? 5 : 1));
    const edge = Math.min(width, 14);
    const marks = isMerged ? bar.marks & Mark.poll : bar.marks;
    if (marks & Mark.inferred) {
      this.box(this.unmeasured, left, y, width, ROW - 1);
    }
    if (marks & (Mark.open | Mark.tail)) {
      this.box(this.unmeasured, left + width - edge, y, edge, ROW - 1);
    }
    if (marks & (Mark.unwound | Mark.switchedOff)) {
      this.box(marks & Mark.unwound ? ALARM : OFF, left + width - Math.min(width, 3), y, Math.min(width, 3), ROW - 1);
    }
    if (marks & Mark.poll) {
      this.box(this.colours.accent, left, y + ROW - 3, width, 2);
    }
    const start = Math.max(left, 0) + 3;
    const room = Math.min(right, this.width) - start - 2;
    if (room > 20 && !(bar.marks & Mark.mixed)) {
      const figure = isMerged ? count(bar.calls, "call") : markedDuration(bar.end - bar.start, bar.marks);
      this.text(this.colours.text, `${shortName(bar.function)}  ${figure}`, start, y + ROW / 2, room);
    }
  }

  /** @param {Wait} wait @param {number} y */
  wait([start, end, kind, length], y) {
    this.context.globalAlpha = 0.25 + (0.75 * length) / Math.max(end - start, 1);
    this.stretch(kind === "unknown" ? this.unmeasured : WAIT_COLOURS[kind], start, end, y, STRIP - 2);
    this.context.globalAlpha = 1;
  }

  /** @param {number} time @param {number} y */
  note(time, y) {
    this.context.fillStyle = EVENT;
    this.context.fill(new Path2D(`M${this.x(time)} ${y + STRIP}l-4 -9h8z`));
  }

  /** @param {Gap} gap @param {number} y @param {number} height */
  gap({ start, end, kind }, y, height) {
    this.stretch(this.colours.page, start, end, y, height);
    this.stretch(hatching(this.context, kind === "lost" ? ALARM : kind === "late" ? OFF : this.colours.line), start, end, y, height);
    const left = Math.max(this.x(start), 0) + 6;
    this.text(this.colours.faint, GAP_WORDS[kind], left, y + Math.min(height / 2, 18), Math.min(this.x(end), this.width) - left);
  }

  /** @param {number} time @param {string} text @param {number} y @param {number} height */
  alarm(time, text, y, height) {
    const x = this.x(time);
    if (x < 0 || x > this.width) {
      return;
    }
    const width = this.context.measureText(text).width + 8;
    const left = x + width > this.width ? x - width : x;
    this.box(ALARM, x, y, 1.5, height);
    this.box(ALARM, left, y, width, HEADING - 2);
    this.text("#fff", text, left + 4, y + HEADING / 2);
  }
}

/** @param {Painter} painter @param {Scene} scene @param {Lane} lane @param {Place} place */
function paintCalls(painter, { view, call, task, search, function: chosen, height }, lane, place) {
  const { context } = painter;
  const matches = search ? matcher(search) : (/** @type {number} */ number) => chosen === null || number === chosen;
  let selected = call?.thread === lane.thread ? call : null;
  for (const [depth, row] of lane.rows.entries()) {
    const y = rowTop(place, depth);
    for (const bar of y > RULER - ROW && y < height ? during(row, view) : []) {
      const isOtherTask = task !== null && !(bar.marks & Mark.poll && (bar.task === task >>> 0 || bar.calls > 1));
      context.globalAlpha = matches(bar.function) && !isOtherTask ? 1 : 0.35;
      painter.bar(bar, y);
      context.globalAlpha = 1;
      if (selected && isAt(bar, selected)) {
        context.strokeStyle = painter.colours.text;
        context.strokeRect(painter.x(bar.start), y, Math.max(painter.x(bar.end) - painter.x(bar.start), 2), ROW - 1);
        selected = null;
      }
    }
  }
}

/** @param {Painter} painter @param {Scene} scene @param {Place} place */
function paintLane(painter, scene, place) {
  const { overview } = scene;
  const [thread, lane] = [overview.threads[place.thread], scene.lanes.get(place.thread)];
  const [strip, height] = [place.top + HEADING, place.bottom - place.top];
  for (const gap of thread.gaps) {
    painter.gap(gap, strip, height - HEADING);
  }
  if (lane) {
    paintCalls(painter, scene, lane, place);
    for (const wait of lane.waits) {
      painter.wait(wait, strip);
    }
    for (const [time] of lane.notes) {
      painter.note(time, strip);
    }
  }
  const top = Math.max(place.top, Math.min(RULER, place.bottom - HEADING));
  painter.box(painter.colours.raised, 0, top, painter.width, HEADING - 1);
  const steps = overview.off[thread.recording];
  for (const [index, [start, functions]] of steps.entries()) {
    if (functions > 0) {
      painter.stretch(OFF, start, steps[index + 1]?.[0] ?? overview.times?.[1] ?? start, top + HEADING - 3, 2);
    }
  }
  painter.text(painter.colours.text, thread.label + (lane?.isCut ? " (deeper calls are not drawn)" : ""), 6, top + HEADING / 2);
  for (const trigger of overview.triggers.filter((one) => (one.thread ?? scene.places[0].thread) === place.thread)) {
    painter.alarm(trigger.time, trigger.cause, top, place.bottom - top);
  }
  if (thread.killed) {
    painter.alarm(thread.killed.time, thread.killed.signal, top, place.bottom - top);
  }
}

/** @param {Painter} painter @param {Scene} scene */
function paintRuler(painter, { view, range, call, height }) {
  const { colours, context } = painter;
  const { times, step } = ticks(view, painter.width);
  painter.box(colours.page, 0, 0, painter.width, RULER);
  for (const time of times) {
    painter.box(colours.line, painter.x(time), 0, 1, RULER);
    painter.text(colours.faint, moment(time, 9 - Math.min(Math.floor(Math.log10(step)), 9)), painter.x(time) + 4, 9);
  }
  if (typeof call?.task === "number") {
    painter.stretch(colours.accent, call.start, call.end, RULER - 4, 3);
  }
  if (range) {
    context.globalAlpha = 0.15;
    painter.stretch(colours.accent, range[0], range[1], 0, height);
    context.globalAlpha = 1;
    painter.box(colours.accent, painter.x(range[0]), 0, 1, height);
    painter.box(colours.accent, painter.x(range[1]), 0, 1, height);
  }
  const width = `${duration(view[1] - view[0])} in view`;
  const room = context.measureText(width).width + 16;
  painter.box(colours.page, painter.width - room, 0, room, RULER - 5);
  painter.text(colours.text, width, painter.width - room + 8, 9);
}

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paint(canvas, scene) {
  const painter = new Painter(sharpContext(canvas), scene.view, canvas.clientWidth);
  const { scroll, height } = scene;
  for (const { thread, top, bottom } of scene.places) {
    if (bottom > scroll && top < scroll + height) {
      paintLane(painter, scene, { thread, top: top - scroll, bottom: bottom - scroll });
    }
  }
  const all = scene.places.at(-1)?.bottom ?? 0;
  if (all > height) {
    const track = height - RULER;
    painter.box(painter.colours.faint, painter.width - 5, RULER + (track * scroll) / all, 4, Math.max((track * height) / all, 8));
  }
  paintRuler(painter, scene);
}

/** @param {HTMLCanvasElement} canvas */
export function paintLegend(canvas) {
  const [width, line] = [400, 20];
  /** @param {number} marks @returns {(painter: Painter, y: number) => void} */
  const bar = (marks, calls = 1) => (painter, y) => painter.bar({ start: 0, end: 40, function: -1, calls, task: 0, marks: marks | Mark.mixed }, y);
  /** @type {[string, (painter: Painter, y: number) => void][]} */
  const rows = [
    ["a call", bar(0)],
    ["many short calls; zoom in for each", bar(0, 2)],
    ["a poll of an async call", bar(Mark.poll)],
    ["began before the records do", bar(Mark.inferred)],
    ["its end is not known", bar(Mark.open)],
    ["left by a throw, a longjmp or a panic", bar(Mark.unwound)],
    ["turned off before it ended", bar(Mark.switchedOff)],
    ["some functions were off", (painter, y) => painter.stretch(OFF, 0, 40, y + 7, 2)],
    ["blocked", (painter, y) => painter.wait([0, 40, "blocked", 40], y + 4)],
    ["preempted", (painter, y) => painter.wait([0, 40, "preempted", 40], y + 4)],
    ["running or waiting; the log does not say", (painter, y) => painter.wait([0, 40, "unknown", 40], y + 4)],
    ["an event", (painter, y) => painter.note(20, y + 3)],
    ["a trigger, or the signal that killed the program", (painter, y) => painter.box(ALARM, 20, y, 1.5, ROW)],
    ["overwritten, or not in this snapshot", (painter, y) => painter.stretch(hatching(painter.context, painter.colours.line), 0, 40, y, ROW)],
    ["a tick of the coarse clock was late", (painter, y) => painter.stretch(hatching(painter.context, OFF), 0, 40, y, ROW)],
    ["lost", (painter, y) => painter.stretch(hatching(painter.context, ALARM), 0, 40, y, ROW)],
  ];
  canvas.style.width = `${width}px`;
  const painter = new Painter(sharpContext(canvas, width, rows.length * line), [0, width], width);
  for (const [index, [text, draw]] of rows.entries()) {
    draw(painter, index * line);
    painter.text(painter.colours.text, text, 52, index * line + ROW / 2);
  }
}
