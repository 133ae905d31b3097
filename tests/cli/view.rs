//! `fdr view` and `fdr convert --to html`. `tests/view/page.mjs` drives the page in a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::support::{Dir, FDR, run};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/view");
const FIB: &str = "int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); } int main(void) { return !fib(27); }";

fn recorded() -> Dir {
    let dir = Dir::new();
    dir.sh(&format!("cp {TESTS}/service.c . && fdr cc clang -O0 -g service.c -o service")).ok();
    dir.sh("fdr record --args handle -- ./service").ok();
    dir
}

#[test]
fn the_page_shows_what_the_commands_print() {
    let dir = recorded();
    dir.sh("fdr record -o slow.fdr --slow 'handle>200ms' --snapshots snapshots -- ./service").ok();
    dir.sh("ulimit -c 0; fdr record -o crash.fdr -- ./service crash || test -f crash.fdr").ok();
    dir.sh(&format!(
        "ulimit -c 0; fdr record -o async.fdr -- {} || test -f async.fdr",
        crate::rust::built("hangs")
    ))
    .ok();
    dir.compile("gcc -O0", "fib.c", FIB);
    dir.sh("fdr record -o wrapped.fdr --size 64K -- ./fib && fdr record -o large.fdr --mode stream -- ./fib").ok();
    let output = dir.sh(&format!("node {TESTS}/page.mjs")).ok();
    assert!(output.stdout.contains("# fail 0") || output.stdout.contains(" fail 0"), "{output}");
}

struct Server {
    child: Child,
    address: String,
    path: String,
}

impl Server {
    fn start(dir: &Dir) -> Server {
        let mut child = dir
            .command(FDR)
            .args(["view", "--no-open"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Server { child, address: address.into(), path: format!("/{path}") }
    }

    fn get(&self, host: &str, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    fn api(&self, request: &str) -> serde_json::Value {
        let reply = self.get(&self.address, &format!("{}api/{request}", self.path));
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).expect(&reply)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn the_server_lets_in_only_its_own_url_and_serves_only_its_own_files() {
    let dir = recorded();
    let server = Server::start(&dir);
    let (own, page) = (&*server.address, &*server.path);
    assert!(own.starts_with("127.0.0.1:") && page != Server::start(&dir).path);
    assert!(server.get(own, page).contains("Content-Security-Policy: default-src 'none'"));
    let under = |path| format!("{page}{path}");
    for (host, path, status) in [
        ("localhost:8000", under("main.js"), 200),
        ("rebound.example", under("api/overview"), 403),
        (own, "/".into(), 403),
        (own, "/api/overview".into(), 403),
        (own, format!("/{}/", "0".repeat(32)), 403),
        (own, under("../run.fdr"), 404),
        (own, under("api/overview?log=../run.fdr"), 404),
        (own, under("api/source?function=service.c"), 400),
        (own, under("api/call?thread=9&function=0&start=0&end=1"), 400),
        (own, under("api/timeline?from=2&until=1&pixels=1&threads=0"), 400),
        (own, under(&format!("api/timeline?from=0&until={}&pixels=0&threads=0", u64::MAX)), 200),
    ] {
        let reply = server.get(host, &path);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{path}: {reply}");
    }
    let port = own.rsplit(':').next().unwrap();
    dir.fdr(&["view", "--port", port]).fails_with("cannot listen on port");
    assert_eq!(dir.fdr(&["view", "absent.fdr"]).fails_with("absent.fdr").stdout, "");
}

#[test]
fn a_timeline_has_every_call_at_any_width_and_no_more_bars_than_pixels() {
    let dir = Dir::new();
    dir.compile("gcc -O0", "fib.c", FIB);
    dir.sh("fdr record --mode stream -- ./fib").ok();
    let (server, calls) = (Server::start(&dir), dir.report("run.fdr").calls("fib") + 1);
    let times = &server.api("overview")["times"];
    for pixels in [1, 700, 16_000] {
        let timeline = server.api(&format!(
            "timeline?from={}&until={}&pixels={pixels}&threads=0",
            times[0], times[1]
        ));
        let rows = timeline["lanes"][0]["rows"].as_array().unwrap();
        let bars = Vec::from_iter(rows.iter().map(|row| row.as_array().unwrap().chunks(6)));
        assert!(bars.iter().all(|row| row.len() <= 2 * pixels + 2));
        assert_eq!(
            bars.into_iter().flatten().map(|bar| bar[3].as_u64().unwrap()).sum::<u64>(),
            calls
        );
    }
}

#[test]
fn the_browser_gets_a_url_that_works_once() {
    let dir = recorded();
    dir.write("browser", "#!/bin/sh\necho \"$1\" >opened\n");
    let script = "chmod +x browser; mkfifo opened; BROWSER=./browser fdr view >url & cat opened url; kill $!";
    let output = dir.sh(script).ok().stdout;
    let [once, printed] = Vec::from_iter(output.lines())[..] else { panic!("{output}") };
    assert!(once.starts_with("http://127.0.0.1:") && !printed.contains(once), "{output}");
}

#[test]
fn the_reading_commands_default_to_the_log_that_record_writes() {
    let dir = recorded();
    for (command, rest) in [
        ("report", ""),
        ("tail", ""),
        ("info", ""),
        ("coverage", ""),
        ("slowest", "fetch"),
        ("convert", "--to folded"),
    ] {
        let named = dir.sh(&format!("fdr {command} run.fdr {rest}")).ok().stdout;
        assert_eq!(dir.sh(&format!("fdr {command} {rest}")).ok().stdout, named);
    }
    dir.sh("fdr slowest run.fdr").fails_with("name a function");
    run(Dir::new().command(FDR).arg("report")).fails_with("run.fdr");
}
