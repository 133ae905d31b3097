// Builds elements. Text is only ever set as text.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} text */
export function remark(text) {
  return element("p", { className: "faint" }, text);
}

/** @param {string} text @param {() => void} onclick */
export function link(text, onclick, title = "") {
  return element("button", { className: "link", onclick, title }, text);
}

/** @param {(Node | string)[]} headings @param {(Node | string)[][]} rows */
export function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((heading) => element("th", {}, heading)));
  const body = element("tbody");
  for (const cells of rows) {
    body.append(element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  }
  return element("table", {}, element("thead", {}, head), body);
}

/** Gives a canvas a pixel for each of the screen's. @param {HTMLCanvasElement} canvas */
export function sharpContext(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return context;
}

/** Shows text beside the pointer, or hides it if there is none. @param {MouseEvent} event */
export function tooltip(event, text = "") {
  const box = byId("tooltip");
  box.hidden = !text;
  box.textContent = text;
  box.style.left = "0";
  const isLow = event.clientY + box.offsetHeight + 20 > innerHeight;
  box.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - box.offsetWidth - 4))}px`;
  box.style.top = `${isLow ? event.clientY - box.offsetHeight - 8 : event.clientY + 16}px`;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
