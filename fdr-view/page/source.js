// Asks the server.

import { unpack } from "./bars.js";
import { learnNames } from "./format.js";

/** @type {string | null} */
let log = null;

/** @param {string} path @param {Record<string, unknown>} parameters */
async function ask(path, parameters = {}, method = "GET") {
  const given = Object.entries({ log: log || null, ...parameters }).filter(([, value]) => value !== null && value !== undefined);
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const response = await fetch(`api/${path}?${query}`, { method }).catch(() => {
    throw new Error("The server does not answer. If fdr view has ended, start it again and open the URL that it prints.");
  });
  if (!response.ok) {
    throw new Error(await response.text());
  }
  return learnNames(await response.json());
}

/** @param {Part} part */
function narrowed({ range, threads }) {
  return { from: range?.[0], until: range?.[1], threads };
}

/** @type {Source} */
export const server = {
  canRefresh: true,
  choose(name) {
    log = name;
  },
  refresh: () => ask("refresh", {}, "POST"),
  progress: () => ask("progress"),
  list: () => ask("list"),
  overview: () => ask("overview"),
  async timeline([from, until], pixels, threads) {
    const answer = await ask("timeline", { from: Math.floor(from), until: Math.ceil(until), pixels, threads });
    return answer.lanes.map(unpack);
  },
  profile: (part) => ask("profile", narrowed(part)),
  flame: (part) => ask("flame", narrowed(part)),
  function: (part, number) => ask("function", { ...narrowed(part), function: number }),
  frame: async (spot) => (await ask("call", spot)).frame,
  why: (spot) => ask("why", spot),
  listing: (number) => ask("source", { function: number }),
};

const PROGRESS_MS = 200;

/**
 * Tells `show` how far the source is, until an answer comes.
 * @template Answer @param {Source} source @param {Promise<Answer>} answer @param {(stage: string, share: number) => void} show
 */
export async function following(source, answer, show) {
  let isDone = false;
  const timer = setInterval(async () => {
    const progress = await source.progress().catch(() => null);
    if (progress && !isDone) {
      show(progress.stage, progress.share);
    }
  }, PROGRESS_MS);
  try {
    return await answer;
  } finally {
    isDone = true;
    clearInterval(timer);
  }
}

/** Runs one job at a time. Of those that come meanwhile, only the last is run. */
export function latestOnly() {
  /** @type {((isWanted: () => boolean) => Promise<void>) | undefined} */
  let next;
  let isBusy = false;
  return async (/** @type {(isWanted: () => boolean) => Promise<void>} */ job) => {
    next = job;
    while (next && !isBusy) {
      const own = next;
      [next, isBusy] = [undefined, true];
      await own(() => !next).finally(() => (isBusy = false));
    }
  };
}
