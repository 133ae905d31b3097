// Keeps the parts of the page in step with the URL.

import { callDetails, functionDetails, sourceLines } from "./details.js";
import { byId, element, link, messageOf, remark } from "./dom.js";
import { embedded } from "./embedded.js";
import { flameGraph } from "./flame.js";
import { count, duration, forgetNames, moment, setResolution } from "./format.js";
import { logList } from "./list.js";
import { paintLegend } from "./paint.js";
import { darkScheme } from "./palette.js";
import { Pane } from "./pane.js";
import { following, server } from "./source.js";
import { adjust, around, go, onChange, state } from "./state.js";
import { functionTable } from "./table.js";
import { Timeline } from "./timeline.js";

const data = document.getElementById("data")?.textContent;
const source = data ? embedded(JSON.parse(data)) : server;
const timeline = new Timeline(source);
const search = /** @type {HTMLInputElement} */ (byId("search"));

/** The log that is shown. @type {Overview | undefined} */
let overview;
/** Counts the times that a log was opened, so that no answer about an earlier one is shown. */
let openings = 0;
/** @type {string | null | undefined} */
let openedLog;

const [panel, details] = [new Pane("panel", source), new Pane("details", source)];

/** @param {Overview} shown */
function updateFigures(shown) {
  const { range, threads } = state;
  const isFlame = state.tab === "flame";
  byId("tab-flame").ariaPressed = String(isFlame);
  byId("tab-table").ariaPressed = String(!isFlame);
  byId("clear").hidden = !range;
  const times = range ? `${duration(range[1] - range[0])} from ${moment(range[0])}` : "all records";
  byId("scope").textContent = `${times}, ${count(threads?.length ?? shown.threads.length, "thread")}`;
  panel.show([openings, isFlame, range, threads], [state.search, state.sort, state.stack, state.function], async () => {
    if (isFlame) {
      const flame = await source.flame({ range, threads });
      return () => flameGraph(flame, panel.box.clientWidth);
    }
    const profile = await source.profile({ range, threads });
    return () => functionTable(profile);
  });
}

/** @param {Overview} shown */
function updateDetails(shown) {
  const { call, range, threads, function: called } = state;
  details.show([openings, call ?? [called, range, threads]], null, async () => {
    const highlight = (/** @type {number | null} */ task) => {
      timeline.task = call === state.call ? task : timeline.task;
      timeline.repaint();
    };
    highlight(null);
    if (call) {
      const nodes = await callDetails(source, shown, call, highlight);
      return () => nodes;
    }
    if (called === null) {
      return () => [remark("Select a call on the timeline, or a function in the table. Shift and drag selects a range.")];
    }
    const [figures, lines] = [await source.function({ range, threads }, called), sourceLines(source, called)];
    return () => [...functionDetails(figures, shown, called, details.box.clientWidth - 24), ...lines];
  });
}

/** @param {Overview} shown */
function showHeader(shown) {
  setResolution(shown.resolution);
  document.title = `${shown.title} - fdr`;
  byId("title").textContent = shown.title;
  const length = shown.times ? `, ${duration(shown.times[1] - shown.times[0])}` : "";
  const clock = shown.resolution === null ? "" : `, by ticks of ${duration(shown.resolution)}`;
  byId("summary").textContent = `${count(shown.events, "event")}${length}${clock}${shown.isRunning ? "; still recording" : ""}`;
  const [summary, list] = byId("notices").children;
  summary.textContent = `${count(shown.notices.length, "notice")}: ${shown.notices[0]}`;
  list.replaceChildren(...shown.notices.map((notice) => element("li", {}, notice)));
  byId("notices").hidden = shown.notices.length === 0;

  const all = [...shown.threads.keys()];
  const toggle = (/** @type {number} */ thread) => {
    const threads = all.filter((one) => (state.threads?.includes(one) ?? true) !== (one === thread));
    go({ threads: threads.length === all.length ? null : threads });
  };
  const choices = shown.threads.map(({ label }, thread) => {
    const box = element("input", { type: "checkbox", onchange: () => toggle(thread) });
    return element("div", {}, element("label", {}, box, ` ${label}`), link("only", () => go({ threads: [thread] })));
  });
  byId("thread-list").replaceChildren(link("All threads", () => go({ threads: null })), ...choices);
}

/** Shows one of the page's three bodies. @param {"status" | "list" | "log"} body */
function showBody(body, text = "", share = -1) {
  for (const id of ["status", "list", "log"]) {
    byId(id).hidden = id !== body;
  }
  byId("tools").hidden = body !== "log";
  const [words, bar] = byId("status").children;
  words.textContent = text;
  Object.assign(bar, { hidden: share < 0, value: Math.max(share, 0) });
}

async function open() {
  const opening = ++openings;
  /** @template Answer @param {Promise<Answer>} answer */
  const awaited = (answer) => following(source, answer, (stage, share) => opening === openings && showBody("status", `${stage || "Opening"}…`, share));
  [openedLog, overview] = [state.log, undefined];
  timeline.show(undefined);
  forgetNames();
  source.choose(state.log);
  byId("title").textContent = byId("summary").textContent = "";
  byId("notices").hidden = true;
  showBody("status", "Opening…", 0);
  try {
    const rows = state.log === null ? await awaited(source.list()) : [];
    const shown = rows.length > 0 ? undefined : await awaited(source.overview());
    if (opening !== openings) {
      return;
    }
    if (!shown) {
      byId("summary").textContent = `${count(rows.length, "log")}, the worst first`;
      byId("list").replaceChildren(...logList(rows));
      return showBody("list");
    }
    showHeader(shown);
    if (!shown.times) {
      return showBody("status", `This log has no calls${shown.isRunning ? " so far" : ""}, or none that passes the filters. \`fdr info\` says what it could have recorded.`);
    }
    showBody("log");
    overview = shown;
    timeline.show(shown);
    timeline.canvas.focus({ preventScroll: true });
    update();
  } catch (error) {
    if (opening === openings) {
      showBody("status", messageOf(error));
    }
  }
}

function update() {
  if (state.log !== openedLog) {
    open();
  }
  if (!overview?.times) {
    return;
  }
  if (!state.view) {
    const { opening, times } = overview;
    adjust({ view: around(opening?.times ?? times), call: state.call ?? (state.function === null ? opening?.call : null) ?? null });
    return;
  }
  if (search.value !== state.search) {
    search.value = state.search;
  }
  for (const [thread, box] of byId("thread-list").querySelectorAll("input").entries()) {
    box.checked = state.threads?.includes(thread) ?? true;
  }
  timeline.update();
  updateDetails(overview);
  updateFigures(overview);
}

/** A ring may have overwritten what was in view. */
async function refresh() {
  await source.refresh().catch(() => null);
  if (overview?.isRunning) {
    Object.assign(state, { view: null, range: null, call: null, threads: null });
  }
  await open();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.key === "Escape" && (event.target === search || document.querySelector(".menu[open]"))) {
    document.querySelector(".menu[open]")?.removeAttribute("open");
    if (event.target === search) {
      adjust({ search: "" });
    }
    timeline.canvas.focus();
  } else if (!overview || event.target === search || event.ctrlKey || event.metaKey || event.altKey) {
    return;
  } else if (event.key === "/") {
    event.preventDefault();
    search.select();
  } else if (timeline.onKey(event)) {
    event.preventDefault();
  }
}

search.oninput = () => adjust({ search: search.value });
byId("tab-table").onclick = () => go({ tab: "" });
byId("tab-flame").onclick = () => go({ tab: "flame" });
byId("clear").onclick = () => go({ range: null });
byId("whole").onclick = () => overview?.times && go({ view: around(overview.times) });
byId("help").ontoggle = () => paintLegend(/** @type {HTMLCanvasElement} */ (byId("legend")));
Object.assign(byId("refresh"), { hidden: !source.canRefresh, onclick: refresh });
addEventListener("keydown", onKey);
addEventListener("resize", update);
darkScheme.onchange = update;
onChange(update);
update();
