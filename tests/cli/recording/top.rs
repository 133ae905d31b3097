//! `fdr top`, in a pipe and on a terminal.

use crate::support::Dir;

const BUSY: &str = r#"
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>
__attribute__((noinline)) int tick(void) { return usleep(1000) + 1; }
__attribute__((noinline)) int serve(void) { return tick() + tick() + 1; }
int main(void) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  printf("%d\n", getpid());
  fflush(stdout);
  for (;;) serve();
}"#;

/// Types each key once the screen has shown the text before it.
const TYPIST: &str = r#"
import fcntl, os, pty, re, struct, subprocess, termios
master, slave = pty.openpty()
fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
top = subprocess.Popen(["fdr", "top", "--every", "100ms"], stdin=slave, stdout=slave)
os.close(slave)
for text, keys in [(b"tick", b"/ser\r"), (b"filter:", b"\x1b[Cs"), (b"top-", b"q")]:
    shown = b""
    while text not in re.sub(rb"\x1b\[[0-9;?]*[a-zA-Z]", b"", shown):
        shown += os.read(master, 65536)
    os.write(master, keys)
assert top.wait() == 0
assert termios.tcgetattr(master)[3] & termios.ICANON
"#;

/// Runs `script` while the program does, with its id in `$pid`.
fn beside(dir: &Dir, start: &str, script: &str) -> String {
    dir.sh(&format!(
        "mkfifo id; {start} ./app >id & read pid <id; trap 'kill $pid; wait' EXIT; {script}"
    ))
    .ok()
    .stdout
}

fn cells<'a>(sample: &'a str, function: &str) -> Vec<&'a str> {
    let row = sample.lines().find(|line| line.ends_with(&format!("  {function}"))).expect(sample);
    row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

#[test]
fn a_sample_has_rates_and_says_what_is_off() {
    let dir = Dir::new();
    dir.compile("gcc -O1", "app.c", BUSY);
    let output = beside(
        &dir,
        "fdr record --",
        "fdr top; echo ---; fdr disable run.fdr serve; fdr top $pid --function serve",
    );
    let (before, after) = output.split_once("---").unwrap();
    let rate = |name| cells(before, name)[0].replace(',', "").parse::<f64>().unwrap();
    assert!(rate("tick") > rate("serve") && rate("tick") <= 1000.0, "{before}");
    assert_eq!(cells(before, "main")[0], "0");
    assert!(cells(after, "serve").contains(&"command") && !after.contains("tick"), "{after}");
    dir.fdr(&["top"]).fails_with("the recording has ended");
}

#[test]
fn a_process_that_is_not_recording_is_attached_to_and_left() {
    let dir = Dir::new();
    dir.write("app.c", BUSY);
    dir.sh("gcc -O1 app.c -o app; mkdir tmp").ok();
    let output =
        beside(&dir, "", "TMPDIR=$PWD/tmp fdr top $pid; rmdir tmp; ! fdr snapshot $pid -o s.fdr");
    assert_ne!(cells(&output, "tick")[0], "0");
    dir.fdr(&["top", "2147483000"]).fails_with("2147483000");
}

#[test]
fn on_a_terminal_keys_filter_sort_save_and_quit() {
    let dir = Dir::new();
    dir.compile("gcc -O1", "app.c", BUSY);
    dir.write("typist.py", TYPIST);
    let report = beside(&dir, "fdr record --", "python3 typist.py; fdr report top-*.fdr");
    assert!(report.contains("tick"), "{report}");
}

#[test]
fn a_program_that_hangs_shows_where() {
    let dir = Dir::new();
    dir.compile("gcc -O1", "app.c", &BUSY.replace("usleep(1000)", "pause()"));
    let script = "until fdr top --every 200ms | grep '%.*tick'; do :; done";
    let row = beside(&dir, "fdr record -q --", script);
    assert!(row.contains(">="), "{row}");
}

#[test]
fn a_signal_ends_it_with_nothing_left_behind() {
    let dir = Dir::new();
    dir.compile("gcc -O1", "app.c", BUSY);
    let script = "mkdir own; TMPDIR=own fdr top $pid --every 100s & top=$!
        until test -e own/*/top.fdr; do sleep 0.01; done; kill $top; wait $top || ls own";
    assert_eq!(beside(&dir, "", script), "");
}
