//! Whatever the program is doing, it does not notice.

use super::*;

const TIMES: usize = 40;

fn survives(jobs: &str) {
    let dir = subject();
    let app = Running::start(&dir, &format!("./app {jobs}"));
    app.come_and_go(TIMES);
    app.ends_well();
}

#[test]
fn all_threads_spinning_with_values_in_every_register() {
    survives("holds_registers spins");
}

#[test]
fn inside_malloc_and_a_handler_that_has_interrupted_it() {
    survives("handles");
}

#[test]
fn inside_dlopen_and_pthread_create() {
    survives("loads starts_threads");
}

#[test]
fn inside_fork() {
    survives("forks");
}

#[test]
fn taking_signals() {
    survives("signals");
}

#[test]
fn with_one_thread_that_takes_descriptors_for_free() {
    survives("redirects");
}

#[test]
fn at_the_first_time_which_loads_libfdr() {
    let dir = subject();
    for job in ["redirects", "forks_loaders", "traps", "draws"].repeat(3) {
        let app = Running::start(&dir, &format!("./app {job}"));
        app.come_and_go(2);
        app.ends_well();
    }
}

#[test]
fn all_threads_blocked() {
    let dir = subject();
    for jobs in [
        "reads pauses",
        "pauses waits",
        "waits locks",
        "locks prints",
        "prints reads",
        "leaves reads",
        "receives_all",
    ] {
        let app = Running::start(&dir, &format!("./app {jobs}"));
        app.come_and_go(TIMES / 5);
        app.ends_well();
    }
}

#[test]
fn writes_are_not_cut_short() {
    let dir = subject();
    for jobs in ["writes", "writes", "reads writes", "writes spins"] {
        let app = Running::start(&dir, &format!("./app {jobs}"));
        until("it has its reader", || {
            app.listing("task")
                .iter()
                .find(|id| !app.proc(&format!("task/{id}/children")).is_empty())
                .map(drop)
        });
        app.come_and_go(TIMES / 4);
        app.ends_well();
    }
}

/// A wait that started over at each stop would never end.
#[test]
fn timeouts_run_out_and_not_early() {
    let dir = subject();
    let all = ["epolls", "polls", "sleeps", "selects", "awaits_signal"];
    for jobs in all.chunks(1).chain([&all[..]]) {
        let app = Running::start(&dir, &format!("./app {}", jobs.join(" ")));
        app.come_and_go(TIMES / 8);
        dir.sh(&format!("rm -f {}", jobs.join(" "))).ok();
        until("each has timed out", || {
            app.come_and_go(1);
            jobs.iter().all(|job| dir.path(job).exists()).then_some(())
        });
        app.ends_well();
    }
}

#[test]
fn with_sleds_or_hooks() {
    for compiler in ["fdr cc gcc", "fdr cc clang-19", "gcc -finstrument-functions"] {
        let dir = subject_by(compiler);
        let app = Running::start(&dir, "./app spins reads");
        app.come_and_go(TIMES / 4);
        app.record_some();
        assert!(!dir.fdr(&["info", "run.fdr"]).ok().stdout.contains("detours"), "{compiler}");
        app.ends_well();
    }
}

#[test]
fn a_stopped_process_stays_so() {
    let dir = subject();
    let app = Running::start(&dir, "./app spins sleeps reads");
    let is_stopped = || {
        app.listing("task")
            .iter()
            .all(|id| app.proc(&format!("task/{id}/status")).contains("T (stopped)"))
    };
    for _ in 0..TIMES / 10 {
        // A thread that has yet to finish starting may hold a lock.
        app.come_and_go(1);
        app.signal(Signal::SIGSTOP);
        until("it has stopped", || is_stopped().then_some(()));
        app.come_and_go(9);
        until("it is stopped again", || is_stopped().then_some(()));
        assert_eq!(dir.report("run.fdr").total("events"), 0);
        app.signal(Signal::SIGCONT);
    }
    app.ends_well();
}

#[test]
fn one_that_is_stopped_meanwhile_is_left_too() {
    let dir = subject();
    let app = Running::start(&dir, "./app spins reads");
    for _ in 0..5 {
        let attach = app.attached("");
        app.signal(Signal::SIGSTOP);
        app.interrupt(attach);
        assert!(!app.has_log());
        until("it is stopped", || app.proc("status").contains("T (stopped)").then_some(()));
        app.signal(Signal::SIGCONT);
    }
    app.ends_well();
}

#[test]
fn attaching_again_grows_nothing() {
    let dir = subject();
    let app = Running::start(&dir, "./app epolls reads");
    until_exists(&dir, "epolls");
    let size = || {
        let pages: u64 = app.proc("statm").split(' ').next().unwrap().parse().unwrap();
        (pages, app.proc("maps").lines().count(), app.listing("fd").len())
    };
    app.come_and_go(20);
    let before = size();
    app.come_and_go(150);
    let after = size();
    // A thread that was in the recorder at each look keeps a few pages for a while, and one may have a file open.
    assert!(
        after.0 <= before.0 + 64 && after.1 <= before.1 + 8 && after.2 <= before.2 + 1,
        "{before:?} {after:?}"
    );
    assert_eq!(app.listing("task").len(), 2);
    app.ends_well();
}

/// Kills `fdr attach` after ever longer times, which cover all that it does.
fn kill_at_each_moment(jobs: &str, kill_it: impl Fn(&Background)) {
    let dir = subject();
    let mut span = Duration::ZERO;
    for round in 0..6 {
        let app = Running::start(&dir, &format!("./app {jobs}"));
        for step in 0..10 {
            let mut attach = dir.command("fdr");
            attach.args(["attach", &app.pid.to_string(), "--size", "256K", "--for", "1ms"]);
            let attach = Background::start(attach.stderr(Stdio::null()));
            std::thread::sleep(span * (6 * step + round) / 60);
            kill_it(&attach);
        }
        app.come_and_go(1);
        let began = Instant::now();
        app.come_and_go(1);
        span = began.elapsed();
        assert!(
            !app.has_log()
                && !app.dir.sh(&format!("ls -l /proc/{}/fd", app.pid)).stdout.contains("fdr")
        );
        app.ends_well();
    }
}

#[test]
fn killed_at_any_moment() {
    kill_at_each_moment("epolls signals sleeps", |attach| attach.signal_group(libc::SIGKILL));
}

#[test]
fn killed_at_any_moment_together_with_its_supervisor() {
    kill_at_each_moment("holds_registers signals", |attach| {
        for child in children_of(attach.0.id()) {
            // It may have ended by now.
            let _ = kill(Pid::from_raw(child as i32), Signal::SIGKILL);
        }
    });
}
