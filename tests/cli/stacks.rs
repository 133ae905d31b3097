//! Stacks of real programs that jump between stacks, and where a crash leaves them.

use crate::support::Dir;

/// Signal stacks below the thread's, in one of its frames and above it; every other round jumps out.
const JUMPS: &str = r#"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
static sigjmp_buf out;
static int jump;
void leaf(void) {}
void handler(int signal) { leaf(); if (jump) siglongjmp(out, 1); }
void interrupted(void) { raise(SIGUSR1); leaf(); }
void huge(void) { volatile char frame[200000]; frame[0] = 1; leaf(); if (jump) siglongjmp(out, 1); }
void *loop(void *stack) {
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = 65536}, 0);
  for (volatile int round = 0; round < 500; round++) {
    jump = round & 1;
    if (!sigsetjmp(out, 1)) interrupted();
    if (!sigsetjmp(out, 1)) huge();
  }
  return 0;
}
int main(void) {
  char in_frame[65536];
  pthread_t thread;
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
  loop(malloc(65536));
  loop(in_frame);
  pthread_create(&thread, 0, loop, in_frame);
  pthread_join(thread, 0);
}
"#;

#[test]
fn handlers_and_huge_frames_keep_their_callers() {
    let dir = Dir::new();
    dir.compile("clang -pthread", "app.c", JUMPS);
    let folded = dir.sh("fdr record -o run.fdr -- ./app; fdr convert run.fdr --to folded").ok();
    let stacks = folded.stdout.lines().map(|line| line.split(' ').next().unwrap());
    let stacks: std::collections::BTreeSet<_> =
        stacks.map(|stack| stack.trim_start_matches("main;")).collect();
    let expected = [
        "loop",
        "loop;huge",
        "loop;huge;leaf",
        "loop;interrupted",
        "loop;interrupted;handler",
        "loop;interrupted;handler;leaf",
        "loop;interrupted;leaf",
        "main",
    ];
    assert_eq!(Vec::from_iter(stacks), expected);
    let report = dir.report("run.fdr");
    for name in ["handler", "interrupted", "huge"] {
        assert_eq!(report.functions(name).next().unwrap()["unwound_calls"], 750, "{name}");
    }
}

#[test]
fn tail_shows_where_a_program_died() {
    let dir = Dir::new();
    let source =
        "void done(void) {} void fault(void) { __builtin_trap(); } int main() { done(); fault(); }";
    dir.compile("gcc", "app.c", source);
    let tail = dir.sh("ulimit -c 0; fdr record -o run.fdr -- ./app || fdr tail run.fdr").ok();
    let lines: Vec<_> = tail.stdout.trim_end().lines().skip(3).collect();
    assert!(tail.stdout.contains("killed by SIGILL"), "{tail}");
    let ends = ["  main [open]", "    done", "    fault [open]"];
    assert!(
        lines.len() == 3 && lines.iter().zip(ends).all(|(line, end)| line.ends_with(end)),
        "{tail}"
    );
}

/// Only `scan` calls `rare`, from further down the stack than `tiny` ever is. Each argument adds an
/// event before the loop, and so moves the event at which a buffer fills and the budget acts.
const HOT_LOOP: &str = r#"
#define KEEP __attribute__((noipa))
KEEP int tiny(int i) { return i + 1; }
KEEP int step(int i) { volatile char frame[64]; frame[0] = 1; return tiny(i) * frame[0]; }
KEEP int rare(void) { return 1; }
KEEP int reply(int i) { volatile char frame[256]; frame[0] = 0; return i % 100000 ? 0 : rare() + frame[0]; }
KEEP int scan(int pad) {
  if (pad) return scan(pad - 1) + 1;
  int sum = 0;
  for (int i = 1; i <= 1000000; i = step(i)) sum += reply(i);
  return sum;
}
int main(int argc, char **argv) { return !scan(argc); }
"#;

#[test]
fn a_function_that_the_budget_turns_off_at_its_entry_calls_nothing() {
    let dir = Dir::new();
    dir.compile("gcc -O1", "app.c", HOT_LOOP);
    for padding in 0..6 {
        let arguments = " x".repeat(padding);
        dir.sh(&format!("fdr record --budget 2% --keep rare -- ./app{arguments}")).ok();
        assert_eq!(dir.report("run.fdr").functions("tiny").next().unwrap()["exact"], false);
        let folded = dir.fdr(&["convert", "run.fdr", "--to", "folded"]).ok();
        let stacks = Vec::from_iter(folded.stdout.lines().filter(|line| line.contains("rare")));
        let is_true = |stack: &&str| !stack.contains("step") && !stack.contains("tiny");
        assert!(!stacks.is_empty() && stacks.iter().all(is_true), "{folded}");
    }
}
