//! What the supervisor learns from outside: waits, the whole run, whole stacks and endings.
//!
//! No test bounds a time from above. A sleep takes at least as long as it asks for, on any machine.

mod endings;
mod folding;
mod libc_functions;
mod waits;

use super::*;

const MS: u64 = 1_000_000;

/// What the programs here share.
const HELPERS: &str = r#"
    INLINE uint64_t cpu_time(void) {
      struct timespec now;
      clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
      return now.tv_sec * 1000000000ull + now.tv_nsec;
    }
    KEEP void computes(void) { for (uint64_t began = cpu_time(); cpu_time() - began < 40000000;); }
    KEEP void sleeps(void) { usleep(40000); PIN; }
    /* Fills a ring of 256K five times. A snapshot waits for the watcher, so that misses nothing. */
    KEEP void wraps(void) {
      for (int i = 0; i < 20; i++) {
        repeat(work, 4000);
        CHECK(fdr_snapshot_since(fdr_now(), FDR_ALL_THREADS, "now.fdr") == 0);
      }
    }
"#;

fn watched_app(source: &str) -> Dir {
    linked_app(&format!("{HELPERS}{source}"))
}

fn json_of(dir: &Dir, command: &str) -> Value {
    dir.sh(&format!("fdr {command} --format json")).ok().json()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The names of the calls that are open in a thread of `fdr tail`.
fn open_calls(thread: &Value) -> Vec<&str> {
    let open = thread["calls"].as_array().unwrap().iter().filter(|call| call["ending"] == "open");
    open.map(|call| call["name"].as_str().unwrap()).collect()
}
