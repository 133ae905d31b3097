// Drives the page in a browser. `tests/cli/view.rs` has recorded the logs in the current directory.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";

import { launchBrowser, serve, settled } from "../../tools/browser.mjs";

const fdr = (...words) => execFileSync("fdr", words, { encoding: "utf8", stdio: ["ignore", "pipe", "ignore"] });
const MARKUP = '"<img src=x onerror=alert(1)></script>"';

let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser.close());

/** Opens a log from the server or as one file. The test fails at any error or foreign request. */
async function open(context, log, how = "served", options = {}) {
  let url = pathToFileURL("report.html").href;
  if (how === "served") {
    const started = await serve("fdr", log);
    context.after(() => started.server.kill());
    url = started.url;
  } else {
    fdr("convert", log, "--to", "html", "-o", "report.html");
  }
  const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, ...options });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || request.url().startsWith("data:") || faults.push(request.url()));
  context.after(() => page.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(url);
  await settled(page);
  return page;
}

async function act(page, action) {
  await action;
  await settled(page);
}

const inUrl = (page, name) => new URLSearchParams(new URL(page.url()).hash.slice(1)).get(name);
const details = (page) => page.locator("#details").innerText();

/** The table on the screen, by function and column. */
async function tableOf(page) {
  const [headings, ...rows] = await page.$$eval("#panel tr", (all) => all.map((row) => [...row.cells].map((cell) => cell.textContent)));
  const name = (row) => row.at(-1).replace(/ \[.*\]$/, "");
  return Object.fromEntries(rows.map((row) => [name(row), Object.fromEntries(headings.map((heading, place) => [heading, row[place]]))]));
}

/** The same of `fdr report`, whose columns are two spaces apart. */
function report(...words) {
  const [headings, ...rows] = fdr("report", "--top", "0", ...words).split("\n\n")[0].split("\n").map((line) => line.trim().split(/ {2,}/));
  const columns = headings.slice(0, -1);
  return Object.fromEntries(rows.map((row) => [row[columns.length].replace(/ \[.*\]$/, ""), Object.fromEntries(columns.map((heading, place) => [heading, row[place]]))]));
}

function assertSame(shown, reported, columns) {
  const pick = (table) => Object.entries(table).map(([name, row]) => [name, ...columns.map((column) => row[column])]).sort();
  assert.deepEqual(pick(shown), pick(reported));
}

/** Each function's recorded calls, as the table has them. */
function recorded(...words) {
  const { functions } = JSON.parse(fdr("report", "--format", "json", ...words));
  return Object.fromEntries(functions.map((own) => [own.label, { calls: own.recorded_calls.toLocaleString("en-US") }]));
}

for (const how of ["served", "as one file"]) {
  test(`the table has the figures of fdr report, ${how}`, async (context) => {
    const page = await open(context, "run.fdr", how);
    assertSame(await tableOf(page), report("run.fdr"), ["calls", "total", "self", "self%", "p50", "p99", "max"]);
    assert.ok(MARKUP in (await tableOf(page)));

    await act(page, page.click("#sort-calls"));
    assert.equal(Object.keys(await tableOf(page))[0], "fib");
    await act(page, page.keyboard.type("/FET"));
    assert.deepEqual(Object.keys(await tableOf(page)), ["fetch"]);
  });

  test(`the figures follow a range and the threads, ${how}`, async (context) => {
    const page = await open(context, "run.fdr", how);
    const [{ start_ns: start, duration_ns: length }] = JSON.parse(fdr("slowest", "run.fdr", "fetch", "--top", "1", "--format", "json")).calls;
    const [fib] = JSON.parse(fdr("slowest", "run.fdr", "work", "--format", "json")).calls;
    for (const [from, until] of [[fib.start_ns + (fib.duration_ns >> 1), start + (length >> 1)], [start + 1000, start + length + 700_000]]) {
      await act(page, page.evaluate((range) => (location.hash = `range=${range}`), `${from}_${until}`));
      const window = ["run.fdr", "--from", `${from}ns`, "--until", `${until}ns`];
      assertSame(await tableOf(page), report(...window), ["total", "self"]);
      assertSame(await tableOf(page), recorded(...window), ["calls"]);
    }
    await act(page, page.click("#clear"));
    await page.click("#threads summary");
    await act(page, page.locator("#thread-list > div", { hasText: ` ${fib.tid} · ` }).getByText("only").click());
    assertSame(await tableOf(page), report("run.fdr", "--thread", String(fib.tid)), ["total", "self"]);

    await page.keyboard.press("Escape");
    await act(page, page.click("#tab-flame"));
    await page.hover("#flame", { position: { x: 50, y: 24 } });
    assert.match(await page.innerText("#tooltip"), new RegExp(`^work\n${report("run.fdr").work.total}, 100.0%`));
    await page.focus("#flame");
    await act(page, page.keyboard.press("ArrowDown"));
    await act(page, page.keyboard.press("ArrowDown"));
    assert.match(await details(page), /^fib/);
  });

  test(`a function leads to its slowest call, and the URL keeps the way, ${how}`, async (context) => {
    const page = await open(context, "run.fdr", how);
    const { handle } = report("run.fdr");
    await act(page, page.locator("#panel").getByText("handle", { exact: true }).click());
    assert.match(await details(page), new RegExp(`Callers[^]*60\t${handle.total}\tmain[^]*Callees[^]*\tfetch`));
    assert.match(await page.getAttribute("#details canvas", "aria-label"), /^60 calls from/);

    await act(page, page.locator("#details").getByText(handle.max, { exact: true }).first().click());
    const call = await details(page);
    assert.match(call, new RegExp(`duration\n${handle.max}\n[^]*id=17[^]*handle.*\nmain[^]*service\\.c:14`));
    await act(page, page.reload());
    assert.equal(await details(page), call);

    await act(page, page.keyboard.press("ArrowDown"));
    assert.match(await details(page), /^fetch/);
    await act(page, page.goBack());
    assert.equal(await details(page), call);
  });

  test(`a crashed program opens on its last moment, ${how}`, async (context) => {
    const page = await open(context, "crash.fdr", how, { colorScheme: "dark", viewport: { width: 400, height: 800 } });
    assert.match(await details(page), /before SIGSEGV\s+store[^]*it had not ended[^]*store\nhandle\nmain/);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  });
}

test("the wheel, a drag and the keys zoom and pan, down to nanoseconds", async (context) => {
  const page = await open(context, "run.fdr");
  const view = async () => {
    // A change that Back undoes writes the URL at once.
    await act(page, page.evaluate(() => document.getElementById("tab-table").click()));
    const [from, until] = inUrl(page, "view").split("_").map(Number);
    return { from, length: until - from };
  };
  const whole = await view();
  const { y } = await page.locator("#timeline").boundingBox();
  await page.mouse.move(600, y + 56);
  assert.match(await page.innerText("#tooltip"), /^main\n/);
  await act(page, page.mouse.wheel(0, -400));
  await page.waitForFunction((earlier) => !location.hash.includes(earlier), inUrl(page, "view") === null ? "" : `${whole.from}_${whole.from + whole.length}`);
  const zoomed = await view();
  assert.ok(zoomed.length < whole.length / 3);
  await page.mouse.down();
  await page.mouse.move(300, y + 56);
  await page.mouse.up();
  const dragged = await view();
  assert.ok(Math.abs(dragged.from - zoomed.from - zoomed.length / 4) < 10);
  await page.keyboard.type("a");
  assert.ok((await view()).from < dragged.from);
  await page.keyboard.type("w".repeat(60));
  assert.ok((await view()).length <= 21);
  await page.keyboard.type("0");
  assert.deepEqual(await view(), whole);
  await page.mouse.click(600, y + 56);
  await settled(page);
  assert.match(await details(page), /^main/);
});

test("a directory is a list, and a snapshot opens on its slow call", async (context) => {
  copyFileSync("crash.fdr", "snapshots/crash.fdr");
  copyFileSync("run.fdr", "snapshots/plain.fdr");
  writeFileSync("snapshots/broken.fdr", "no log");
  const page = await open(context, "snapshots");
  const causes = await page.$$eval("#list tbody tr", (rows) => rows.map((row) => row.cells[1].textContent));
  assert.equal(causes[0], "SIGSEGV");
  assert.match(causes[1], /slow|hang/);
  await act(page, page.click("#list tbody tr:nth-child(2) a"));
  assert.match(await details(page), /fired a trigger\s+handle\s+handle took[^]* in fetch/);
  await act(page, page.goBack());
  await act(page, page.getByText("broken.fdr", { exact: true }).click());
  assert.match(await page.innerText("#status"), /broken.fdr is not/);
});

test("Refresh reads the log again, and a wrapped ring says so", async (context) => {
  copyFileSync("run.fdr", "changing.fdr");
  const page = await open(context, "changing.fdr");
  copyFileSync("wrapped.fdr", "changing.fdr");
  await page.click("#refresh");
  await page.waitForSelector("#notices:not([hidden])");
  await settled(page);
  assertSame(await tableOf(page), Object.fromEntries(Object.entries(recorded("wrapped.fdr")).filter(([name]) => name in report("wrapped.fdr"))), ["calls"]);
  assert.match(await page.innerText("#notices"), /overwr/);
});

test("the polls of an async call lead to its waits", async (context) => {
  const page = await open(context, "async.fdr");
  await act(page, page.locator("#panel").getByText("hangs::handle", { exact: true }).click());
  await act(page, page.locator("#details tbody button").first().click());
  assert.match(await details(page), /\[pending\][^]*in hangs::wait_for_peer/);
});

test("a large log is merged into one file that says so", async (context) => {
  const page = await open(context, "large.fdr", "as one file");
  assert.match(await page.innerText("#notices"), /are merged/);
  assertSame(await tableOf(page), report("large.fdr"), ["calls", "total", "self"]);
  await act(page, page.keyboard.press("r"));
  assert.match((await tableOf(page)).fib.calls, /^>=/);
});
