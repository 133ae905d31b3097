// The colours and patterns of the canvases, in light and in dark.

import { wholeName } from "./format.js";

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

export const WAIT_COLOURS = { blocked: "#3d8fe0", preempted: "#f08a1c", unknown: "#8a929c" };
export const ALARM = "#e5383b";
export const EVENT = "#a45be0";
export const OFF = "#c9a400";

/** Those of the style sheet. */
export function theme() {
  const style = getComputedStyle(document.documentElement);
  const [page, raised, text, faint, line, accent] = ["page", "raised", "text", "faint", "line", "accent"].map((name) =>
    style.getPropertyValue(`--${name}`),
  );
  return { page, raised, text, faint, line, accent };
}

/** @type {Map<string, number>} */
const hues = new Map();

/** A function has one colour in every log. @param {number} number */
export function colourOf(number, isPale = false) {
  const name = wholeName(number);
  const hue = hues.get(name) ?? [...name].reduce((hash, letter) => (Math.imul(hash, 31) + letter.charCodeAt(0)) >>> 0, 7) * 137 % 360;
  hues.set(name, hue);
  if (darkScheme.matches) {
    return `hsl(${hue} ${isPale ? "22% 27%" : "40% 34%"})`;
  }
  return `hsl(${hue} ${isPale ? "32% 83%" : "62% 77%"})`;
}

/** Slanted lines, for what was not measured. @param {CanvasRenderingContext2D} context @param {string} colour */
export function hatching(context, colour) {
  const tile = new OffscreenCanvas(8, 8);
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  pen.strokeStyle = colour;
  pen.stroke(new Path2D("M0 8L8 0"));
  return context.createPattern(tile, "repeat") ?? colour;
}

/** Writes as much of a text as fits. @param {CanvasRenderingContext2D} context @param {string} text @param {number} x @param {number} y @param {number} room */
export function label(context, text, x, y, room) {
  const width = room < 20 ? Infinity : context.measureText(text).width;
  const letters = Math.floor((text.length * room) / width);
  if (width <= room) {
    context.fillText(text, x, y);
  } else if (letters > 3) {
    context.fillText(`${text.slice(0, letters - 2)}…`, x, y, room);
  }
}
