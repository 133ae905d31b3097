// Usage: node benches/view.mjs FDR TITLE LOG. Prints one row of `benches/view.sh`.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

import { launchBrowser, serve } from "../tools/browser.mjs";

const [fdr, title, log] = process.argv.slice(2);
/** All the way in with a pan at each step, and out again. */
const KEYS = "wd".repeat(45) + "sa".repeat(45);

/** In the page: the milliseconds from each key until what the server has answered is drawn. @param {string} keys */
async function timeKeys(keys) {
  const canvas = document.getElementById("timeline");
  const times = [];
  for (const key of keys) {
    const start = performance.now();
    dispatchEvent(new KeyboardEvent("keydown", { key }));
    do {
      await new Promise(requestAnimationFrame);
    } while (canvas.ariaBusy === "true");
    times.push(performance.now() - start);
  }
  return times.sort((one, other) => one - other);
}

let start = performance.now();
const { events } = JSON.parse(execFileSync(fdr, ["report", log, "--format", "json"], { stdio: ["ignore", "pipe", "ignore"] }));
const report = performance.now() - start;

const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1600, height: 1000 } });
start = performance.now();
const { url, server } = await serve(fdr, log);
try {
  await page.goto(url);
  await page.waitForSelector("#timeline[aria-busy=false]");
  const first = performance.now() - start;
  await page.waitForSelector("#panel table");
  const table = performance.now() - start;
  const times = await page.evaluate(timeKeys, KEYS);
  const peak = readFileSync(`/proc/${server.pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)[1] / 1024;
  const seconds = (time) => (time / 1000).toFixed(2);
  const cells = [(events / 1e6).toFixed(1), seconds(first), (first / report).toFixed(2), seconds(table), times[times.length >> 1].toFixed(0), times.at(-1).toFixed(0), peak.toFixed(0)];
  console.log(`| ${title} | ${cells.join(" | ")} |`);
} finally {
  server.kill();
  await browser.close();
}
