//! Triggers over a long run: which snapshots stay, hangs, and programs that go into the background.

use super::*;

/// The cause and the argument of each snapshot's call, in the order of the files' numbers.
fn saved(dir: &Dir) -> Vec<(String, u64)> {
    let mut names: Vec<_> =
        files(dir, "s").into_iter().filter(|name| name.starts_with("run-")).collect();
    names.sort_by_key(|name| name.rsplit('-').next().unwrap().to_owned());
    let of = |name: &String| {
        let slowest = dir.sh(&format!("fdr slowest s/{name} handle --format json")).ok().json();
        let calls = slowest["calls"].as_array().unwrap().iter();
        let last = calls.max_by_key(|call| call["start_ns"].as_u64()).unwrap();
        (
            name.split('-').nth(2).unwrap().to_owned(),
            last["subtree"][0]["arguments"]["id"].as_u64().unwrap(),
        )
    };
    names.iter().map(of).collect()
}

fn count_saved(dir: &Dir) -> usize {
    std::fs::read_dir(dir.path("s")).map_or(0, |all| {
        all.filter(|entry| {
            entry.as_ref().unwrap().path().extension().is_some_and(|ending| ending == "fdr")
        })
        .count()
    })
}

const OPTIONS: &str = "--slow handle\\>1ms --args handle --snapshots s";

#[test]
fn at_the_cap_the_worst_and_the_latest_stay_and_others_files_too() {
    // The worst call outlasts all the earlier ones together, however long the machine has made those.
    let dir = app_by(
        "gcc -g",
        r#"
KEEP void handle(int id, long micros) { usleep(micros); PIN; }
int main(void) {
  uint64_t began = nanoseconds();
  for (int id = 0; id < 20; id++) handle(id, 2000);
  handle(20, (nanoseconds() - began) / 500);
  for (int id = 21; id < 25; id++) handle(id, 2000);
}"#,
    );
    dir.write("s/earlier-1-slow-0001.fdr", "another recording's");
    let run = dir.sh(&format!("fdr record {OPTIONS} --max-snapshots 8 -- ./app")).ok();
    let ids: Vec<_> = saved(&dir).into_iter().map(|(_, id)| id).collect();
    assert!(ids.len() == 8 && ids.contains(&20) && ids.contains(&24), "{ids:?}");
    assert!(run.stderr.contains("17 triggers got no snapshot"), "{run}");
    assert_eq!(dir.read("s/earlier-1-slow-0001.fdr"), "another recording's");
}

#[test]
fn an_emptied_directory_has_room_again_and_a_changed_file_is_the_users() {
    let dir = app_by(
        "gcc -g",
        r#"
KEEP void handle(int id) { usleep(2000); PIN; }
int main(void) { handle(0), handle(1), handle(2); await("go"); handle(3), handle(4), handle(5); }"#,
    );
    let mut running =
        Background::shell(&dir, &format!("fdr record {OPTIONS} --max-snapshots 3 -- ./app"));
    until("three are saved", || (count_saved(&dir) == 3).then_some(()));
    let first = files(&dir, "s").remove(0);
    dir.sh(&format!("rm -r s; mkdir s; echo mine > s/{first}; touch go")).ok();
    running.ended();
    assert_eq!(dir.read(&format!("s/{first}")), "mine\n");
    dir.sh(&format!("rm s/{first}")).ok();
    assert_eq!(saved(&dir), [3, 4, 5].map(|id| ("slow".into(), id)));
}

#[test]
fn a_hang_leaves_a_snapshot_until_the_call_ends_and_an_unwound_call_leaves_none() {
    let dir = app_by(
        "gcc -g",
        r#"#include <setjmp.h>
static jmp_buf out;
KEEP void stuck(void) { await("go"); PIN; }
KEEP void handle(int id) { if (id == 1) longjmp(out, 1); stuck(); PIN; }
static void *jumps(void *unused) { if (!setjmp(out)) handle(1); work(0); touch("jumped"); await("go"); return unused; }
int main(void) { pthread_t thread = start(jumps, 0); await("jumped"); handle(2); pthread_join(thread, 0); }"#,
    );
    for script in
        [format!("fdr record {OPTIONS} -- ./app"), format!("env {} ./app", preloaded(OPTIONS))]
    {
        dir.sh("rm -rf s go jumped").ok();
        let mut running = Background::shell(&dir, &script);
        let hangs_in_stuck = |_: &()| dir.sh("fdr tail s").stdout.contains("stuck [open]");
        until("the hang is saved", || (count_saved(&dir) > 0).then_some(()).filter(hangs_in_stuck));
        assert_eq!(saved(&dir), [("hang".into(), 2)], "{script}");
        dir.write("go", "");
        running.ended();
        assert_eq!(saved(&dir), [("slow".into(), 2)], "{script}");
    }
}

#[test]
fn neither_a_throw_nor_a_signal_handlers_call_is_a_hang() {
    // The other thread's hang is due later than any false one.
    let dir = app_by(
        "gcc -g",
        r#"#include <setjmp.h>
#include <sys/time.h>
static jmp_buf out;
static volatile int ticks;
KEEP void handle(int jumps) { if (jumps) longjmp(out, 1); PIN; }
KEEP void quick(void) { PIN; }
KEEP void tick(int signal) { ticks++; }
KEEP void stuck(void) { await("go"); PIN; }
static void *hangs(void *unused) { stuck(); return unused; }
int main(void) {
  signal(SIGALRM, tick);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, 0);
  while (ticks < 2000) quick();
  setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
  handle(0);
  if (!setjmp(out)) handle(1);
  pthread_join(start(hangs, 0), 0);
}"#,
    );
    let limits = "--slow 'handle>1s' --slow 'quick>1s' --slow 'tick>1s' --slow 'stuck>1100ms'";
    let mut running =
        Background::shell(&dir, &format!("fdr record {limits} --snapshots s -- ./app"));
    until("the real hang is saved", || dir.sh("fdr info s").stdout.contains("stuck").then_some(()));
    assert_eq!(count_saved(&dir), 1);
    dir.write("go", "");
    running.ended();
}

#[test]
fn a_daemon_keeps_its_triggers_and_its_directory() {
    let dir = app_by(
        "gcc -g",
        r#"
KEEP void handle(int id) { usleep(2000); PIN; }
int main(int argc, char **argv) {
  char here[4096];
  strcat(getcwd(here, 4000), "/go");
  handle(1);
  if (argc > 1) CHECK(daemon(0, 0) == 0);
  else if (fork() || setsid() < 0 || fork() || chdir("/") || close(1) || close(2)) exit(0);
  handle(2);
  await(here);
}"#,
    );
    for argument in ["", "daemon"] {
        dir.sh(&format!("rm -rf s go; {} ./app {argument}", preloaded(OPTIONS))).ok();
        until("the daemon saves one", || {
            (count_saved(&dir) > 0 && saved(&dir).iter().any(|one| one.1 == 2)).then_some(())
        });
        dir.sh("touch go; fdr wait run.fdr").ok();
    }
}

/// After a first call, the machine code times those of one trigger, and hands over when another comes between.
#[test]
fn a_slow_call_fires_after_quick_ones_and_around_other_watched_ones() {
    let dir = app_by(
        "gcc -g",
        r#"
KEEP void inner(void) { PIN; }
KEEP void outer(int nests, int is_slow) { if (nests) inner(); if (is_slow) await(nests ? "nested" : "alone"); PIN; }
int main(void) {
  for (int nests = 0; nests < 2; nests++) { for (int i = 0; i < 100000; i++) outer(i % 1000 == 0, 0); outer(nests, 1); }
}"#,
    );
    let mut running = Background::shell(
        &dir,
        "fdr record --slow 'outer>400ms' --slow 'inner>1h' --snapshots s -- ./app",
    );
    for (hangs, name) in [(1, "alone"), (2, "nested")] {
        until("it hangs", || {
            (count_saved(&dir) >= hangs
                && files(&dir, "s").iter().any(|name| name.contains("hang")))
            .then_some(())
        });
        dir.write(name, "");
        until("it has ended", || {
            (files(&dir, "s").iter().filter(|name| name.contains("slow")).count() >= hangs)
                .then_some(())
        });
    }
    running.ended();
    let report = dir.report("run.fdr");
    assert_eq!((report.exact_calls("outer"), report.whole_calls("outer")), (200_002, 200_002));
}
