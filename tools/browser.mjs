// Starts `fdr view` and a headless Chromium, for the tests and the benchmarks.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { createInterface } from "node:readline";

const readers = process.env.FDR_READERS ?? `${homedir()}/.cache/fdr-readers`;
const { chromium } = createRequire(`${readers}/node/`)("playwright-core");

export function launchBrowser() {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
}

/**
 * Gives the server's URL and its process, which the caller must end.
 * @param {string} fdr @param {string[]} logs
 */
export async function serve(fdr, ...logs) {
  const server = spawn(fdr, ["view", "--no-open", ...logs], { stdio: ["ignore", "pipe", "ignore"] });
  for await (const url of createInterface(server.stdout)) {
    return { url, server };
  }
  throw new Error("fdr view has printed no URL");
}

/** Waits until the page has all that it asked for, and has drawn it. @param {any} page */
export async function settled(page) {
  const isIdle = () => document.querySelector("#status:not([hidden]) progress:not([hidden]), [aria-busy=true]") === null;
  const nextFrames = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  await page.evaluate(nextFrames);
  await page.waitForFunction(isIdle);
  await page.evaluate(nextFrames);
}
