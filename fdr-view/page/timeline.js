// The timeline: follows the pointer and the keys, and fetches what is in view.

import { Mark, during, find, markedDuration, meanings, nearest, partitionPoint } from "./bars.js";
import { byId, messageOf, tooltip } from "./dom.js";
import { count, duration, moment, wholeName } from "./format.js";
import { HEADING, ROW, RULER, places, rowTop } from "./layout.js";
import { GAP_WORDS, paint } from "./paint.js";
import { latestOnly } from "./source.js";
import { adjust, around, go, goToCall, state } from "./state.js";

/** The narrowest view, in nanoseconds. */
const NARROWEST = 20;
/** How far the pointer may be from what it means, and may move in a click, in pixels. */
const REACH = 4;

export class Timeline {
  canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
  /** @type {Overview | undefined} */
  overview;
  /** @type {Map<number, Lane>} */
  lanes = new Map();
  /** The task whose polls stand out. @type {number | null} */
  task = null;
  /** @type {{ x: number, y: number, view: Times, scroll: number, selects: boolean, hasMoved: boolean } | undefined} */
  drag;
  /** The range that is being dragged. @type {Times | null} */
  draft = null;
  /** The call that has been scrolled to. @type {Spot | null} */
  revealed = null;
  /** Where keys zoom to, as a share of the width. */
  focus = 0.5;
  scroll = 0;
  asked = "";
  isPaintDue = false;
  enqueue = latestOnly();

  /** @param {Source} source */
  constructor(source) {
    this.source = source;
    const { canvas } = this;
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.onpointerdown = (event) => this.onPress(event);
    canvas.onpointermove = (event) => this.onMove(event);
    canvas.onpointerup = (event) => this.onRelease(event);
    canvas.onpointerleave = (event) => {
      tooltip(event);
      this.focus = 0.5;
    };
    canvas.ondblclick = () => state.call && goToCall(state.call);
    new ResizeObserver(() => this.update()).observe(canvas);
  }

  /** @param {Overview | undefined} overview */
  show(overview) {
    Object.assign(this, { overview, lanes: new Map(), asked: "", revealed: null, scroll: 0 });
  }

  get view() {
    return state.view ?? around(this.overview?.times ?? [0, 1]);
  }

  get places() {
    return this.overview ? places(this.overview, state.threads) : [];
  }

  /** @param {number} x */
  timeAt(x, view = this.view) {
    return view[0] + ((view[1] - view[0]) * x) / this.canvas.clientWidth;
  }

  update() {
    this.reveal();
    const { clientWidth: pixels, clientHeight: height } = this.canvas;
    const { view, places, overview } = this;
    this.scroll = Math.max(Math.min(this.scroll, (places.at(-1)?.bottom ?? 0) - height), 0);
    const threads = places.filter(({ top, bottom }) => bottom > this.scroll && top < this.scroll + height).map(({ thread }) => thread);
    const asked = JSON.stringify([view, pixels, threads]);
    if (overview && pixels > 0 && asked !== this.asked) {
      this.asked = asked;
      this.canvas.ariaBusy = "true";
      this.enqueue((isWanted) => this.fetch(view, pixels, threads, isWanted));
    }
    this.repaint();
  }

  /** @param {Times} view @param {number} pixels @param {number[]} threads @param {() => boolean} isWanted */
  async fetch(view, pixels, threads, isWanted) {
    const { overview } = this;
    let note = threads.length > 0 ? "" : "No thread is chosen.";
    try {
      const lanes = await this.source.timeline(view, pixels, threads);
      if (overview === this.overview) {
        this.lanes = new Map(lanes.map((lane) => [lane.thread, lane]));
      }
      if (lanes.length > 0 && lanes.every((lane) => lane.rows.every((row) => row.length === 0))) {
        note = "No recorded call is in view. 0 shows the whole log.";
      }
    } catch (error) {
      note = messageOf(error);
    }
    Object.assign(byId("timeline-note"), { textContent: note, hidden: !note });
    this.canvas.ariaBusy = String(!isWanted());
    this.update();
  }

  /** Scrolls to the selected call: to its lane at once, and to its row when that is known. */
  reveal() {
    const { call } = state;
    const place = this.places.find(({ thread }) => thread === call?.thread);
    if (!call || !place || call === this.revealed || this.canvas.clientHeight === 0) {
      return;
    }
    const lane = this.lanes.get(call.thread);
    const depth = lane && find(lane, call)?.depth;
    const top = depth === undefined ? place.top : rowTop(place, depth) - HEADING;
    if (top < this.scroll + RULER || top + HEADING + 2 * ROW > this.scroll + this.canvas.clientHeight) {
      this.scroll = Math.max(place.top - RULER, top - this.canvas.clientHeight / 2);
    }
    // A call that is not among this view's own bars will not come later.
    const hasBarsOfView = lane && this.canvas.ariaBusy === "false" && this.asked.includes(JSON.stringify(this.view));
    this.revealed = depth !== undefined || hasBarsOfView ? call : null;
  }

  repaint() {
    if (this.isPaintDue) {
      return;
    }
    this.isPaintDue = true;
    requestAnimationFrame(() => {
      this.isPaintDue = false;
      const { overview, view, places, scroll, lanes, task, canvas } = this;
      if (overview && canvas.clientWidth > 0) {
        paint(canvas, { ...state, overview, view, places, scroll, lanes, task, range: this.draft ?? state.range, height: canvas.clientHeight });
      }
    });
  }

  /** @param {number} from @param {number} length */
  moveTo(from, length) {
    const last = around([0, this.overview?.times?.[1] ?? 1])[1];
    const start = Math.max(Math.min(from, last - length / 2), 0);
    adjust({ view: [start, start + Math.min(length, last)] });
  }

  /** @param {number} factor */
  zoom(factor) {
    const [from, until] = this.view;
    const length = Math.max((until - from) * factor, NARROWEST);
    this.moveTo(from + (until - from - length) * this.focus, length);
  }

  /** @param {number} share Of the width. */
  pan(share, [from, until] = this.view) {
    this.moveTo(from + (until - from) * share, until - from);
  }

  /** @param {number} pixels */
  scrollBy(pixels) {
    this.scroll += pixels;
    this.update();
  }

  /** @param {WheelEvent} event */
  onWheel(event) {
    event.preventDefault();
    const scale = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 40;
    this.focus = event.offsetX / this.canvas.clientWidth;
    if (event.shiftKey) {
      this.scrollBy((event.deltaY || event.deltaX) * scale);
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.pan((event.deltaX * scale) / this.canvas.clientWidth);
    } else {
      this.zoom(2 ** ((event.deltaY * scale) / 200));
    }
  }

  /** @param {PointerEvent} event */
  onPress(event) {
    const { offsetX: x, offsetY: y } = event;
    if (event.button === 0) {
      this.canvas.setPointerCapture(event.pointerId);
      this.drag = { x, y, view: this.view, scroll: this.scroll, selects: event.shiftKey || y < RULER, hasMoved: false };
    }
  }

  /** @param {PointerEvent} event */
  onMove(event) {
    const { drag } = this;
    const { offsetX: x, offsetY: y } = event;
    this.focus = x / this.canvas.clientWidth;
    tooltip(event, drag ? "" : this.describe(x, y));
    if (!drag || !(drag.hasMoved ||= Math.hypot(x - drag.x, y - drag.y) > REACH)) {
      return;
    }
    if (drag.selects) {
      const from = Math.max(Math.floor(this.timeAt(Math.min(x, drag.x))), 0);
      this.draft = [from, Math.max(Math.ceil(this.timeAt(Math.max(x, drag.x))), from + 1)];
      this.repaint();
    } else {
      this.scroll = drag.scroll + drag.y - y;
      this.pan((drag.x - x) / this.canvas.clientWidth, drag.view);
    }
  }

  /** @param {PointerEvent} event */
  onRelease(event) {
    const { drag, draft } = this;
    [this.drag, this.draft] = [undefined, null];
    if (draft) {
      go({ range: draft });
    } else if (drag && !drag.hasMoved) {
      const { place, bar } = this.under(event.offsetX, event.offsetY);
      this.select(place?.thread ?? 0, bar);
    }
  }

  /** Selects a call, or zooms in on merged ones. @param {number} thread @param {Bar | undefined} bar */
  select(thread, bar) {
    if (bar && bar.calls > 1) {
      go({ view: around([bar.start, bar.end]) });
    } else {
      go({ call: bar ? { thread, function: bar.function, start: bar.start, end: bar.end } : null, function: null });
    }
  }

  /** @param {number} x @param {number} y */
  under(x, y) {
    const place = y < RULER ? undefined : this.places.find(({ top, bottom }) => top <= y + this.scroll && y + this.scroll < bottom);
    const lane = place && this.lanes.get(place.thread);
    const [time, reach] = [this.timeAt(x), this.timeAt(REACH) - this.timeAt(0)];
    const depth = place ? Math.floor((y + this.scroll - rowTop(place, 0)) / ROW) : -1;
    return { place, lane, time, reach, depth, bar: nearest(lane?.rows[depth] ?? [], time, reach) };
  }

  /** @param {number} x @param {number} y */
  describe(x, y) {
    const { place, lane, time, reach, depth, bar } = this.under(x, y);
    if (!place || !this.overview) {
      return "";
    }
    if (bar && bar.calls > 1) {
      const names = bar.marks & Mark.mixed ? `${wholeName(bar.function)} and others` : wholeName(bar.function);
      return `${count(bar.calls, "short call")} of ${names}\nwithin ${duration(bar.end - bar.start)}; click to zoom in`;
    }
    if (bar) {
      return [wholeName(bar.function), `${markedDuration(bar.end - bar.start, bar.marks)} from ${moment(bar.start)}`, ...meanings(bar.marks)].join("\n");
    }
    const thread = this.overview.threads[place.thread];
    const gap = thread.gaps.findLast(({ start, end }) => start <= time && time <= end);
    const lines = gap ? [GAP_WORDS[gap.kind]] : [];
    if (depth < 0) {
      const off = this.overview.off[thread.recording].findLast(([start]) => start <= time)?.[1];
      const note = lane?.notes.find(([own]) => Math.abs(own - time) <= reach);
      const wait = lane?.waits.find(([start, end]) => start - reach <= time && time <= end + reach);
      lines.push(
        note ? note[2] + (note[1] > 1 ? `, and ${count(note[1] - 1, "more event")}` : "") : "",
        wait ? `${wait[2]} for ${duration(wait[3])}${wait[3] < wait[1] - wait[0] ? ` of ${duration(wait[1] - wait[0])}` : ""}` : "",
        off ? `${count(off, "function")} off` : "",
      );
    }
    return lines.filter(Boolean).join("\n");
  }

  /** Moves the selection by an arrow. @param {string} key */
  step(key) {
    const { call } = state;
    const lane = call && this.lanes.get(call.thread);
    const found = lane && find(lane, call);
    const middle = (this.view[0] + this.view[1]) / 2;
    const lanes = [...this.lanes.values()].filter(({ rows }) => rows[0]?.length);
    if (!found) {
      return lanes.length > 0 && this.select(lanes[0].thread, nearest(lanes[0].rows[0], middle, Infinity));
    }
    const { bar, depth } = found;
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const row = lane.rows[depth];
      const next = row[partitionPoint(row, (one) => one.start < bar.start) + (key === "ArrowLeft" ? -1 : 1)];
      return next ? this.select(lane.thread, next) : this.pan(key === "ArrowLeft" ? -0.2 : 0.2);
    }
    const direction = key === "ArrowUp" ? -1 : 1;
    const related = during(lane.rows[depth + direction] ?? [], [bar.start, bar.end]);
    const overlap = (/** @type {Bar} */ one) => Math.min(one.end, bar.end) - Math.max(one.start, bar.start);
    const other = lanes[lanes.indexOf(lane) + direction];
    if (related.length > 0) {
      return this.select(lane.thread, related.sort((one, next) => overlap(next) - overlap(one))[0]);
    }
    return other && this.select(other.thread, nearest(other.rows[0], middle, Infinity));
  }

  /** Says whether the key means something. @param {KeyboardEvent} event */
  onKey({ key, target }) {
    const { call } = state;
    const [from, until] = call ? [call.start, call.end] : this.view;
    /** @type {Record<string, () => unknown>} */
    const actions = {
      w: () => this.zoom(1 / 1.5),
      s: () => this.zoom(1.5),
      a: () => this.pan(-0.15),
      d: () => this.pan(0.15),
      f: () => call && goToCall(call),
      r: () => go({ range: [Math.floor(from), Math.max(Math.ceil(until), Math.floor(from) + 1)] }),
      0: () => go({ view: around(this.overview?.times ?? [0, 1]) }),
      escape: () => go({ call: null, function: null, range: null }),
    };
    if (target === this.canvas) {
      actions.pageup = () => this.scrollBy(-this.canvas.clientHeight / 2);
      actions.pagedown = () => this.scrollBy(this.canvas.clientHeight / 2);
      for (const arrow of ["arrowleft", "arrowright", "arrowup", "arrowdown"]) {
        actions[arrow] = () => this.step(key);
      }
    }
    actions[key.toLowerCase()]?.();
    return key.toLowerCase() in actions;
  }
}
