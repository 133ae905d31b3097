//! Programs of other users, in containers, with allocators of their own, and whose files are gone.

use std::os::unix::fs::MetadataExt;

use super::*;

#[track_caller]
fn records(app: &Running<'_>) {
    app.record_some();
    assert!(app.dir.fdr(&["tail", "run.fdr"]).ok().stdout.contains("runs [open at attach]"));
    app.come_and_go(100);
    assert!(!app.has_log());
}

/// Without root, a namespace stands in for the other user.
#[test]
fn of_another_user() {
    let dir = subject();
    let is_root = dir.path("app").metadata().unwrap().uid() == 0;
    let other = if is_root {
        "setpriv --reuid 65534 --regid 65534 --clear-groups"
    } else {
        "unshare --map-user 65534"
    };
    dir.sh("chmod 777 .").ok();
    let app = Running::start(&dir, &format!("{other} ./app spins reads"));
    records(&app);
    let (log, own) = (dir.path("run.fdr").metadata().unwrap(), dir.path("app").metadata().unwrap());
    assert_eq!((log.mode() & 0o777, log.uid()), (0o600, own.uid()));
    app.ends_well();
}

#[test]
fn in_a_container_that_sees_neither_libfdr_nor_the_log() {
    let dir = subject();
    dir.sh("mkdir -p root/proc && cp app root && cp --parents $(ldd app | grep -o '/lib[^ ]*') root && ln -s root/ready ready").ok();
    let container =
        "unshare --map-root-user --net --pid --fork --root root --mount-proc /app spins reads";
    let process = Background::shell(&dir, container);
    until_exists(&dir, "ready");
    let app = Running { dir: &dir, pid: children_of(process.0.id())[0], process };
    records(&app);
    assert!(dir.fdr(&["tail", "run.fdr"]).ok().stdout.contains("of process 1 (app)"));
    app.ends_well();
}

/// In a user namespace, fdr may not open the files by their mappings, and reads the memory.
#[test]
fn whose_program_and_c_library_have_been_replaced() {
    let dir = subject();
    let script = "cp $(gcc -print-file-name=libc.so.6) .
        LD_LIBRARY_PATH=. ./app spins reads & until [ -e ready ]; do sleep 0.01; done
        for file in app libc.so.6; do rm $file; cp /bin/true $file; done
        until fdr report run.fdr | grep -q framed; do fdr attach $! --for 10ms --size 1M; done
        kill $!; wait $!";
    dir.write("script", script);
    dir.sh("unshare --map-root-user sh -e script").ok();
    let tail = dir.fdr(&["tail", "run.fdr"]).ok().stdout;
    assert!(tail.contains("(app)") && tail.contains(" read [open at attach]"), "{tail}");
}

#[test]
fn with_an_allocator_that_knows_nothing_of_threads() {
    let source = r#"
        static char heap[64 << 20], *next = heap;
        static volatile int is_inside;
        void *malloc(size_t size) {
          CHECK(!is_inside++);
          size_t *block = (size_t *)(next + 16);
          next += 16 + (size + 15 & ~15), block[-1] = size;
          repeat(other, 2000);
          return is_inside--, block;
        }
        void *calloc(size_t count, size_t size) { return malloc(count * size); }
        void *realloc(void *old, size_t size) { return memmove(malloc(size), old, old ? ((size_t *)old)[-1] : 0); }
        void free(void *block) {}
        static volatile int is_ending;
        static void ends(int signal) { is_ending = 1; }
        int main(void) {
          signal(SIGTERM, ends), touch("ready");
          while (!is_ending) malloc(0), usleep(200);
          return 0;
        }"#;
    let dir = stock_app("gcc -fno-builtin", source);
    let app = Running::start(&dir, "./app");
    app.come_and_go(50);
    app.ends_well();
}

#[test]
fn a_program_that_scribbles_over_the_log_does_not_harm_the_supervisor() {
    let main = r#"int main(void) {
          touch("ready"), await("go");
          FILE *maps = fopen("/proc/self/maps", "r");
          uint64_t *log = 0, noise = 1;
          for (char line[500]; fgets(line, sizeof line, maps);) if (strstr(line, "rw-s")) sscanf(line, "%p", &log);
          for (int i = 20; i < 50000; i++) log[i] = noise = noise * 6364136223846793005 + 1442695040888963407;
          _exit(0);
        }"#;
    let dir = stock_app("gcc", main);
    let app = Running::start(&dir, "./app");
    let mut attach = app.attached("--size 256K --snapshots found");
    dir.write("go", "");
    let said = (attach.ended().code(), dir.read("attach.err"));
    assert!(said.0 == Some(0) && !said.1.contains("panicked"), "{said:?}");
}
