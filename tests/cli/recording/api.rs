//! The C API, and through it the lifecycle and the rounds of the Rust one.

use fdr_core::record::{EndReason, MetaKind};

use super::*;

#[test]
fn init_finalize_flush_and_init_again() {
    let source = r#"#include <fdr.h>
        static sem_t recorded, finalized;
        static void *blocked(void *wakes) {
          repeat(other, 3);
          sem_post(&recorded);
          if (wakes) { sem_wait(&finalized); other(0); sem_post(&recorded); }
          for (;;) pause();
        }
        static int to_file(void *file, const void *bytes, size_t size) { return fwrite(bytes, 1, size, (FILE *)file) != size; }
        static int refuse(void *, const void *, size_t) { return 5; }
        int main(void) {
          CHECK(fdr_dump() == FDR_ERROR_NOT_RECORDING && fdr_init("nonsense") == FDR_ERROR_OPTIONS);
          CHECK(strstr(fdr_error(), "unknown option"));
          repeat(work, 1);
          CHECK(fdr_init("output=first.fdr size=1M") == FDR_OK && fdr_is_recording() && !fdr_is_continuous());
          CHECK(fdr_init(0) == FDR_ERROR_ALREADY_RECORDING && fdr_flush() == FDR_ERROR_NOT_RECORDING);
          for (long wakes = 0; wakes < 2; wakes++) { start(blocked, wakes); sem_wait(&recorded); }
          repeat(work, 10);
          CHECK(fdr_finalize() == FDR_OK && !fdr_is_recording());
          sem_post(&finalized);
          sem_wait(&recorded);
          repeat(work, 100);
          CHECK(fdr_flush_to_writer(refuse, 0) == FDR_ERROR_IO && fdr_flush() == FDR_OK);

          CHECK(fdr_init("mode=count") == FDR_OK);
          repeat(work, 20);
          CHECK(fdr_finalize() == FDR_OK && fdr_flush() == FDR_ERROR_NO_OUTPUT && fdr_flush_to("second.fdr") == FDR_OK);

          CHECK(fdr_init(0) == FDR_OK);
          repeat(work, 30);
          FILE *file = fopen("third.fdr", "w");
          CHECK(fdr_finalize() == FDR_OK && fdr_flush_to_writer(to_file, file) == FDR_OK && fclose(file) == 0);
          errno = 77;
          CHECK(fdr_init("output=fourth.fdr") == FDR_OK && errno == 77);
          repeat(work, 40);
        }"#;
    for compiler in [
        "--libfdr clang++-19 -x c++ -Wno-macro-redefined",
        "--libfdr=static g++ -x c++ -w",
        "--libfdr=static g++ -static -x c++ -w",
    ] {
        let dir = app_by(compiler, source);
        dir.sh("./app").ok();
        assert_eq!(
            files(&dir, "."),
            ["app", "app.c", "first.fdr", "fourth.fdr", "second.fdr", "third.fdr"]
        );
        let [first, second, third, fourth] =
            ["first.fdr", "second.fdr", "third.fdr", "fourth.fdr"].map(|log| dir.report(log));
        assert_eq!(
            (first.calls("work"), first.number("other", "recorded_calls"), second.calls("work")),
            (10, 6, 20)
        );
        assert_eq!([third, fourth].map(|report| report.number("work", "recorded_calls")), [30, 40]);
        // The thread that stayed blocked is in the log without an EOB.
        let reasons = buffers(&dir, "first.fdr")
            .iter()
            .map(|buffer| buffer.metadata(MetaKind::END_OF_BUFFER).next().map(|eob| eob.0 as u8))
            .collect::<Vec<_>>();
        assert_eq!(reasons, [None, Some(EndReason::FINALIZED.0), Some(EndReason::FINALIZED.0)]);
    }
}

#[test]
fn rounds_of_dumps() {
    let dir = linked_app(
        r#"int main(void) {
        char path[4096];
        repeat(work, 5);
        CHECK(fdr_dump() == FDR_OK && fdr_path(path, sizeof path) == strlen(path) && path[0] == '/');
        CHECK(rename(path, "first.fdr") == 0 && fdr_reset() == FDR_OK && fdr_clear() == FDR_OK);
        repeat(work, 7);
        CHECK(fdr_dump() == FDR_OK && rename(path, "second.fdr") == 0 && fdr_set_output("last.fdr") == FDR_OK);
        repeat(work, 1);
    }"#,
    );
    dir.sh("FDR_OPTIONS=output=logs/round.fdr ./app").ok();
    for (log, calls) in [("first.fdr", 5), ("second.fdr", 7), ("last.fdr", 8)] {
        let report = dir.report(log);
        assert_eq!(
            (report.calls("work"), report.number("work", "recorded_calls")),
            (calls, calls),
            "{log}"
        );
    }
    assert_eq!(files(&dir, "logs"), [""; 0]);
}

#[test]
fn a_continuous_recording_keeps_its_file() {
    let dir = linked_app(
        r#"int main(void) {
        char path[4096];
        repeat(work, 5);
        CHECK(fdr_is_continuous() && fdr_set_output("other.fdr") == FDR_ERROR_CONTINUOUS);
        CHECK(strstr(fdr_error(), "continuous") && fdr_reset() == FDR_ERROR_CONTINUOUS && fdr_dump() == FDR_OK);
        CHECK(fdr_path(path, sizeof path) > 0 && fdr_snapshot_since(0, FDR_ALL_THREADS, path) == FDR_OK);
        CHECK(fdr_init("output=joined.fdr") == FDR_OK && fdr_finalize() == FDR_OK && fdr_flush() == FDR_OK);
        repeat(work, 5);
        raise(SIGKILL);
    }"#,
    );
    for script in ["FDR_OPTIONS=output=run.fdr%c ./app", "fdr record -- ./app"] {
        let run = dir.sh(&format!("{script} || echo $?")).ok();
        assert_eq!(run.stdout, "137\n", "{run}");
        assert_eq!(
            (dir.report("run.fdr").calls("work"), dir.report("joined.fdr").calls("work")),
            (10, 5)
        );
    }
}

#[test]
fn events_and_names_are_in_the_log() {
    let dir = linked_app(
        r#"int main(void) {
        static char large[20000];
        fdr_set_thread_name("a name longer than sixteen");
        fdr_event("hello", 5);
        fdr_typed_event(7, "12345678", 8);
        fdr_event(large, 16000);
        fdr_event(large, sizeof large);
    }"#,
    );
    dir.fdr(&["record", "--", "./app"]).ok();
    let [buffer] = &buffers(&dir, "run.fdr")[..] else { panic!("not one buffer") };
    assert_eq!(fdr_core::until_nul(&buffer.start.name), b"a name longer than sixteen");
    let events: Vec<_> =
        buffer.metadata(MetaKind::EVENT).map(|(kind, payload)| (kind, &payload[8..])).collect();
    assert_eq!(events, [(0, &b"hello"[..]), (8, b"12345678"), (0, &[0; 16000])]);
    assert_eq!(dir.report("run.fdr").total("lost_events"), 1);
}

#[test]
fn the_header_is_strict_c_and_pkg_config_links_it() {
    let dir = Dir::new();
    dir.write(
        "plain.c",
        "#include <fdr.h>\nint main(void) { return fdr_init(\"output=plain.fdr\"); }\n",
    );
    dir.sh("export PKG_CONFIG_PATH=$(fdr libs --pkg-config-dir)
        gcc -std=c89 -pedantic -Wall -Wextra -Werror plain.c $(pkg-config --cflags --libs fdr) -o plain
        LD_LIBRARY_PATH=$(fdr libs --lib-dir) ./plain && fdr info plain.fdr")
        .ok();
}
