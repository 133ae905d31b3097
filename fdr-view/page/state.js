// What is shown, which the URL holds.

/** Browsers refuse to change the URL as often as a wheel turns. */
const URL_DELAY_MS = 150;

/** @param {string | null} text */
function numbers(text) {
  const all = text ? text.split("_").map(Number) : [];
  return all.every((number) => Number.isSafeInteger(number) && number >= 0) ? all : [];
}

/** @param {string | null} text @returns {Times | null} */
function times(text) {
  const [from, until] = numbers(text);
  return from < until ? [from, until] : null;
}

/** @returns {State} */
function read() {
  const url = new URLSearchParams(location.hash.slice(1));
  const [thread, called, start, end, task] = numbers(url.get("call"));
  return {
    log: url.get("log"),
    view: times(url.get("view")),
    range: times(url.get("range")),
    threads: url.has("threads") ? numbers(url.get("threads")) : null,
    call: start <= end ? { thread, function: called, start, end, task } : null,
    function: numbers(url.get("function"))[0] ?? null,
    search: url.get("search") ?? "",
    tab: url.get("tab") ?? "",
    sort: url.get("sort") ?? "",
    stack: numbers(url.get("stack")),
  };
}

export const state = read();

function hash() {
  const { call, view, log, threads } = state;
  const fields = {
    view: view && [Math.floor(view[0]), Math.ceil(view[1])],
    range: state.range,
    call: call && [call.thread, call.function, call.start, call.end, ...(typeof call.task === "number" ? [call.task] : [])],
    function: state.function,
    search: state.search,
    tab: state.tab,
    sort: state.sort,
    stack: state.stack,
  };
  const url = new URLSearchParams(log === null ? {} : { log });
  if (threads) {
    url.set("threads", threads.join("_"));
  }
  for (const [name, value] of Object.entries(fields)) {
    const text = [value ?? ""].flat().join("_");
    if (text) {
      url.set(name, text);
    }
  }
  return `#${url}`;
}

/** @type {(() => void)[]} */
const listeners = [];
let timer = 0;

function notify() {
  for (const listener of listeners) {
    listener();
  }
}

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

function rewriteUrl() {
  clearTimeout(timer);
  history.replaceState(null, "", hash());
}

/** Makes a change that Back undoes. @param {Partial<State>} change */
export function go(change) {
  rewriteUrl();
  Object.assign(state, change);
  if (hash() !== location.hash) {
    history.pushState(null, "", hash());
  }
  notify();
}

/** Makes one of many small changes. @param {Partial<State>} change */
export function adjust(change) {
  Object.assign(state, change);
  clearTimeout(timer);
  timer = setTimeout(rewriteUrl, URL_DELAY_MS);
  notify();
}

/** Some times with a margin. @param {Times} times @returns {Times} */
export function around([from, until]) {
  const margin = Math.max((until - from) / 20, 10);
  return [Math.max(from - margin, 0), until + margin];
}

/** Selects a call and zooms to it. @param {Spot} call */
export function goToCall(call) {
  const threads = state.threads && [...new Set([...state.threads, call.thread])];
  go({ call, function: null, threads, view: around([call.start, call.end]) });
}

/** @param {number} number */
export function goToFunction(number) {
  go({ function: number, call: null });
}

addEventListener("popstate", () => {
  clearTimeout(timer);
  Object.assign(state, read());
  notify();
});
