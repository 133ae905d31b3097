// What is known of the selected call or function.

import { Mark, markedDuration, meanings } from "./bars.js";
import { element, link, messageOf, remark, sharpContext, table, tooltip } from "./dom.js";
import { bounded, callLength, count, duration, isCoarse, moment, number, shortName, timed, wholeName } from "./format.js";
import { theme } from "./palette.js";
import { BINS } from "./rebuild.js";
import { goToCall, goToFunction } from "./state.js";

/** @param {number} called */
function functionLink(called) {
  return link(shortName(called), () => goToFunction(called), wholeName(called));
}

/** An element that is filled when an answer comes. @param {Promise<Node[]>} content @param {string} meanwhile */
function later(content, meanwhile) {
  const box = element("div", { ariaBusy: "true" }, remark(meanwhile));
  content
    .catch((error) => [remark(messageOf(error))])
    .then((nodes) => {
      box.replaceChildren(...nodes);
      box.ariaBusy = "false";
    });
  return box;
}

/** @param {Source} source @param {number} called */
export function sourceLines(source, called) {
  const lines = source.listing(called).then(({ place, line, lines }) => {
    const shown = lines.map(([own, text]) => element(own === line ? "mark" : "span", {}, `${String(own).padStart(6)}  ${text}\n`));
    return [element("p", {}, place), ...(shown.length > 0 ? [element("pre", {}, ...shown)] : [])];
  });
  return [element("h3", {}, "Source"), later(lines, "Reading the debug information…")];
}

/** @param {Frame} frame @param {Spot} spot @param {Thread} thread */
function frameDetails(frame, spot, thread) {
  const rough = (/** @type {number | null} */ time) => (time === null ? null : timed(duration(time), frame.isEstimate, frame.isEstimate));
  const facts = {
    [frame.marks & Mark.poll ? "this poll" : "duration"]: markedDuration(spot.end - frame.start, frame.marks),
    self: frame.isEstimate || isCoarse() ? rough(frame.self) : markedDuration(frame.self, frame.marks),
    blocked: rough(frame.blocked),
    preempted: rough(frame.preempted),
    from: moment(frame.start),
    thread: thread.label,
    task: frame.root?.toString(),
    arguments: frame.stack.at(-1)?.[1],
    note: meanings(frame.marks & ~Mark.poll).join("; "),
  };
  const list = Object.entries(facts).flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : []));
  const stack = frame.stack.map(([called, values]) => element("li", {}, functionLink(called), values ? ` (${values})` : ""));
  return [element("dl", {}, ...list), element("h3", {}, "Stack, innermost first"), element("ol", {}, ...stack.reverse())];
}

/**
 * `onTask` is told which task the call is of.
 * @param {Source} source @param {Overview} overview @param {Spot} spot @param {(task: number) => void} onTask
 */
export async function callDetails(source, overview, spot, onTask) {
  const frame = await source.frame(spot);
  const why = source.why({ ...spot, task: spot.task ?? frame?.task }).then(({ text, root }) => {
    if (root !== null) {
      onTask(root);
    }
    return text ? [element("pre", { className: "why" }, text)] : frame ? [] : [remark("The log has no such call.")];
  });
  if (typeof frame?.root === "number") {
    onTask(frame.root);
  }
  const { opening } = overview;
  const isOpening = opening?.call?.end === spot.end && opening.call.function === spot.function;
  return [
    ...(isOpening ? [remark(opening.reason)] : []),
    element("h2", {}, link(wholeName(spot.function), () => goToFunction(spot.function))),
    later(why, "Finding where its time went…"),
    ...(frame ? frameDetails(frame, spot, overview.threads[spot.thread]) : []),
    ...sourceLines(source, spot.function),
  ];
}

/** @param {FunctionFigures} figures @param {number} width */
function histogram({ bins, isEstimate, isPartial }, width) {
  if (isPartial) {
    return remark("This file has the short calls only for the whole log.");
  }
  if (bins.length === 0) {
    return remark(isCoarse() ? "The coarse clock cannot tell them." : "No call has both its entry and its exit here.");
  }
  const [first, beyond] = [bins[0][0], bins[bins.length - 1][0] + 1];
  const edge = (/** @type {number} */ bin) => duration(2 ** (bin / BINS));
  const calls = bins.reduce((sum, [, own]) => sum + own, 0);
  const canvas = element("canvas", { role: "img", ariaLabel: `${count(calls, "call")} from ${edge(first)} to ${edge(beyond)}` });
  const [context, colours, step, height] = [sharpContext(canvas, width, 90), theme(), width / (beyond - first), 74];
  const most = Math.log1p(Math.max(...bins.map(([, own]) => own)));
  context.fillStyle = colours.accent;
  for (const [bin, own] of bins) {
    const tall = (height * Math.log1p(own)) / most;
    context.fillRect((bin - first) * step, height - tall, Math.max(step - 1, 1), tall);
  }
  context.fillStyle = colours.faint;
  context.fillText(edge(first), 0, height + 9);
  context.textAlign = "right";
  context.fillText(edge(beyond), width, height + 9);
  canvas.onpointermove = (event) => {
    const bin = first + Math.floor((event.offsetX / canvas.clientWidth) * (beyond - first));
    const own = bins.find(([one]) => one === bin)?.[1] ?? 0;
    tooltip(event, `${bounded(count(own, "call"), isEstimate, isEstimate)} from ${edge(bin)} to ${edge(bin + 1)}, within 1%`);
  };
  canvas.onpointerleave = (event) => tooltip(event);
  return canvas;
}

/** @param {Spot} spot */
function lengthOf({ start, end, precise, isLate, mayBeShorter, mayBeLonger }) {
  if (typeof precise === "number") {
    return bounded(duration(precise), mayBeShorter, mayBeLonger);
  }
  return isLate ? `${timed(duration(end - start))} [late tick]` : callLength(end - start, mayBeShorter, mayBeLonger);
}

/** @param {FunctionFigures} figures @param {Overview} overview @param {number} called @param {number} width */
export function functionDetails(figures, overview, called, width) {
  const mayBeLow = figures.isEstimate || figures.isPartial;
  const marked = (/** @type {string} */ figure) => bounded(figure, figures.isEstimate, mayBeLow);
  const edges = (/** @type {string} */ title, /** @type {Edge[]} */ all) => {
    const rows = all.map(([other, calls, total]) => [marked(number(calls)), timed(duration(total), figures.isEstimate, mayBeLow), other === null ? "no recorded caller" : functionLink(other)]);
    return rows.length > 0 ? [element("h3", {}, title), table(["calls", "total", "function"], rows)] : [];
  };
  const slowest = figures.slowest.map((spot) => [
    link(lengthOf(spot), () => goToCall(spot), "Show it on the timeline"),
    moment(spot.start, 6),
    overview.threads[spot.thread].label,
  ]);
  return [
    element("h2", {}, wholeName(called)),
    element("h3", {}, "Durations, on logarithmic scales"),
    histogram(figures, width),
    element("h3", {}, "Slowest calls"),
    slowest.length > 0 ? table(["duration", "from", "thread"], slowest) : remark("None ends here."),
    ...edges("Callers", figures.callers),
    ...edges("Callees", figures.callees),
  ];
}
