// The flame graph, with its roots on top.

import { element, remark, sharpContext, tooltip } from "./dom.js";
import { bounded, count, duration, matcher, share, shortName, timed, wholeName } from "./format.js";
import { ROW } from "./layout.js";
import { colourOf, label, theme } from "./palette.js";
import { go, state } from "./state.js";

/** @typedef {{ node: FlameNode, start: number, parent?: Box, callees: Box[] }} Box */

/** Gives the box above all roots. @param {FlameNode[]} nodes @returns {Box} */
function arrange(nodes) {
  const total = nodes.reduce((sum, [depth, , own]) => sum + (depth === 0 ? own : 0), 0);
  /** @type {Box[]} */
  const path = [{ node: [-1, -1, total, 0, 0, false], start: 0, callees: [] }];
  for (const node of nodes) {
    const parent = path[node[0]];
    const before = parent.callees.at(-1);
    path[node[0] + 1] = { node, start: before ? before.start + before.node[2] : parent.start, parent, callees: [] };
    parent.callees.push(path[node[0] + 1]);
  }
  return path[0];
}

/** From the top to a box. @param {Box} box @returns {Box[]} */
function pathTo(box) {
  return box.parent ? [...pathTo(box.parent), box] : [box];
}

/** A box and those under it that are wider than `least`. @param {Box} box @param {number} least @returns {Box[]} */
function widerThan(box, least) {
  return box.node[2] > least ? [box, ...box.callees.flatMap((callee) => widerThan(callee, least))] : [];
}

/** @param {Box | undefined} box */
function zoomTo(box) {
  if (box) {
    go({ stack: pathTo(box).slice(1).map(({ node }) => node[1]), function: box.parent ? box.node[1] : null, call: null });
  }
}

/** @param {Flame} flame @param {number} width @returns {Node[]} */
export function flameGraph(flame, width) {
  if (flame.nodes.length === 0) {
    return [remark("No call was recorded in this range on these threads.")];
  }
  const top = arrange(flame.nodes);
  const root = state.stack.reduce((box, number) => box.callees.find(({ node }) => node[1] === number) ?? box, top);
  const scale = width / Math.max(root.node[2], 1);
  const boxes = [...pathTo(root).slice(0, -1), ...widerThan(root, 0.4 / scale)];
  const edges = (/** @type {Box} */ { start, node }) => [Math.max((start - root.start) * scale, 0), Math.min((start + node[2] - root.start) * scale, width)];
  const marked = (/** @type {string} */ figure, hasTail = false) => timed(figure, flame.isEstimate || hasTail, flame.isEstimate || flame.isPartial);

  const canvas = element("canvas", { id: "flame", tabIndex: 0, role: "application", ariaLabel: "Flame graph. The arrows zoom to a caller, a callee or a sibling." });
  const context = sharpContext(canvas, width, ROW * boxes.reduce((rows, { node }) => Math.max(rows, node[0] + 2), 1));
  const [colours, matches] = [theme(), matcher(state.search)];
  for (const box of boxes) {
    const [depth, number, total, , , hasTail] = box.node;
    const [left, right] = edges(box);
    context.globalAlpha = !box.parent || matches(number) ? 1 : 0.35;
    context.fillStyle = box.parent ? colourOf(number, depth < root.node[0]) : colours.line;
    context.fillRect(left, (depth + 1) * ROW, Math.max(right - left - 1, 0.5), ROW - 1);
    context.fillStyle = colours.text;
    label(context, `${box.parent ? shortName(number) : "all"}  ${marked(duration(total), hasTail)}`, left + 3, (depth + 1.5) * ROW, right - left - 6);
  }

  const under = (/** @type {MouseEvent} */ { offsetX: x, offsetY: y }) =>
    boxes.find((box) => box.node[0] + 1 === Math.floor(y / ROW) && edges(box)[0] <= x && x <= edges(box)[1]);
  const describe = (/** @type {Box} */ { node: [, number, total, self, calls, hasTail] }) =>
    `${wholeName(number)}\n${marked(duration(total), hasTail)}, ${marked(share(total, top.node[2]), hasTail || flame.isPartial)}; ` +
    `${marked(duration(self), hasTail || flame.isPartial)} self; ${bounded(count(calls, "call"), flame.isEstimate, flame.isEstimate || flame.isPartial)}`;
  canvas.onpointermove = (event) => {
    const box = under(event);
    tooltip(event, box?.parent ? describe(box) : "");
  };
  canvas.onpointerleave = (event) => tooltip(event);
  canvas.onclick = (event) => {
    tooltip(event);
    zoomTo(under(event));
  };
  canvas.onkeydown = (event) => {
    const siblings = root.parent?.callees ?? [];
    const place = siblings.indexOf(root);
    /** @type {Record<string, Box | undefined>} */
    const moves = { ArrowUp: root.parent, ArrowDown: root.callees[0], ArrowLeft: siblings[place - 1], ArrowRight: siblings[place + 1] };
    if (event.key in moves) {
      event.preventDefault();
      zoomTo(moves[event.key]);
    }
  };
  return flame.notice ? [canvas, remark(flame.notice)] : [canvas];
}
