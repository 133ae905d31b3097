//! `fdr attach`, on programs that check themselves while it comes and goes.

mod conditions;
mod places;
mod recording;
mod refusals;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

const SUBJECT: &str = include_str!("subject.c");

/// With `-z now`, the subject's sum covers the slots of its imports.
fn subject_by(compiler: &str) -> Dir {
    let dir = Dir::new();
    dir.write("app.c", format!("{PRELUDE}{SUBJECT}"));
    dir.sh(&format!("{compiler} -w -O2 -pthread -Wl,-z,now app.c -o app")).ok();
    dir
}

fn subject() -> Dir {
    subject_by("gcc")
}

fn children_of(pid: u32) -> Vec<u32> {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    children.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// A program that runs in the background, and has made the file `ready`.
struct Running<'a> {
    dir: &'a Dir,
    process: Background,
    pid: u32,
}

impl Running<'_> {
    fn start<'a>(dir: &'a Dir, command: &str) -> Running<'a> {
        dir.sh("rm -f ready").ok();
        let process = Background::shell(dir, command);
        until_exists(dir, "ready");
        Running { dir, pid: process.0.id(), process }
    }

    fn attach(&self, flags: &str) -> Output {
        let command = format!("attach {} --size 256K {flags}", self.pid);
        self.dir.fdr(&Vec::from_iter(command.split_whitespace()))
    }

    #[track_caller]
    fn come_and_go(&self, times: usize) {
        for _ in 0..times * differential::rounds() {
            let run = self.attach("-q --for 1ms");
            assert!(
                run.status.success() && run.stderr.is_empty(),
                "{run}{}",
                self.dir.read("background.err")
            );
        }
    }

    /// Starts `fdr attach`, and waits until the program records.
    fn attached(&self, flags: &str) -> Background {
        self.dir.write("attach.err", "");
        let script = format!("exec fdr attach {} --size 1M {flags} 2>attach.err", self.pid);
        let mut attach = Background::start(self.dir.command("sh").args(["-c", &script]));
        until("it has attached", || {
            let has_ended = attach.0.try_wait().unwrap().is_some();
            let has_attached = self.dir.read("attach.err").contains("attached to process");
            assert!(has_attached || !has_ended, "{}", self.dir.read("attach.err"));
            has_attached.then_some(())
        });
        attach
    }

    /// Ends that as Ctrl-C does.
    #[track_caller]
    fn interrupt(&self, mut attach: Background) {
        attach.signal_group(libc::SIGINT);
        assert!(attach.ended().success(), "{}", self.dir.read("attach.err"));
    }

    /// Attaches until the subject has made a call, and leaves.
    #[track_caller]
    fn record_some(&self) {
        let attach = self.attached("");
        until("it has calls", || (self.dir.report("run.fdr").calls("framed") > 0).then_some(()));
        self.interrupt(attach);
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid as i32), signal).unwrap();
    }

    fn proc(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap()
    }

    fn listing(&self, directory: &str) -> Vec<String> {
        files(self.dir, &format!("/proc/{}/{directory}", self.pid))
    }

    fn has_log(&self) -> bool {
        self.proc("maps").contains("rw-s")
    }

    /// Has the subject check its code and its threads.
    #[track_caller]
    fn ends_well(mut self) {
        self.signal(Signal::SIGTERM);
        let status = self.process.ended();
        let said = self.dir.read("background.err");
        assert!(status.success() && said.is_empty(), "{status}: {said}");
    }
}
