//! `--libc`.

use super::*;

const BLOCKS: &str = r#"#include <poll.h>
    #include <sys/syscall.h>
    KEEP void blocks(void) {
      static pthread_mutex_t free_lock = PTHREAD_MUTEX_INITIALIZER;
      int file = creat("file", 0600);
      write(file, "", 1), fdatasync(file), poll(0, 0, 1), syscall(SYS_sched_yield);
      for (int i = 0; i < 100; i++) pthread_mutex_lock(&free_lock), pthread_mutex_unlock(&free_lock);
      if (!fork()) _exit(0);
      waitpid(-1, 0, 0);
      void *volatile block = malloc(100);
      free(block);
      PIN;
    }
    int main(void) { blocks(); puts("done"); }"#;

fn stacks(dir: &Dir) -> String {
    dir.sh("fdr convert run.fdr --to folded").ok().stdout
}

#[test]
fn they_are_frames_under_sleds_and_detours() {
    for (dir, flags) in [(app(BLOCKS), "--libc"), (stock_app("gcc", BLOCKS), "--patch --libc")] {
        same_when_recorded(&dir, flags);
        let stacks = stacks(&dir);
        for function in ["write", "fdatasync", "poll", "syscall", "fork"] {
            assert!(stacks.contains(&format!("main;blocks;{function} ")), "{function} in {stacks}");
        }
        assert!(!stacks.contains("mutex") && !stacks.contains("malloc"), "{stacks}");
    }
}

#[test]
fn a_glob_adds_others() {
    let dir = app(BLOCKS);
    same_when_recorded(&dir, "--libc=malloc");
    let stacks = stacks(&dir);
    assert!(
        stacks.contains("main;blocks;malloc ") && stacks.contains("main;blocks;poll "),
        "{stacks}"
    );
}

#[test]
fn threads_are_cancelled_inside_them_as_before() {
    let dir = app(r#"static void cleans(void *what) { puts(what); }
        static void *reads(void *end) {
          pthread_cleanup_push(cleans, "cleaned");
          touch("reading"), read((long)end, &end, 1);
          pthread_cleanup_pop(0);
          return 0;
        }
        int main(void) {
          int ends[2];
          void *result;
          pipe(ends), unlink("reading");
          pthread_t thread = start(reads, ends[0]);
          await("reading"), pthread_cancel(thread), pthread_join(thread, &result);
          CHECK(result == PTHREAD_CANCELED);
        }"#);
    assert_eq!(same_when_recorded(&dir, "--libc").ok().stdout, "cleaned\n");
}

#[test]
fn each_frame_holds_its_wait() {
    let dir = app(r#"static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    static void *naps(void *nothing) { usleep(200000); return 0; }
    static void *writes(void *ready) {
        pthread_rwlock_wrlock(&lock), sem_post(ready), usleep(200000), pthread_rwlock_unlock(&lock);
        return 0;
    }
    KEEP void joins(void) { pthread_join(start(naps, 0), 0); PIN; }
    KEEP void runs(void) { system("sleep 0.02"); PIN; }
    KEEP void reaps(void) { if (!fork()) usleep(200000), _exit(0); wait(0); PIN; }
    KEEP void reads(void) { pthread_rwlock_rdlock(&lock); PIN; }
    KEEP void times_out(sem_t *never) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until), until.tv_sec++, until.tv_nsec /= 2;
        sem_timedwait(never, &until);
        PIN;
    }
    int main(void) {
        static sem_t ready;
        joins(), runs(), reaps(), times_out(&ready);
        start(writes, (long)&ready), sem_wait(&ready), reads();
    }"#);
    same_when_recorded(&dir, "--libc");
    for (caller, frame) in [
        ("joins", "pthread_join"),
        ("runs", "system"),
        ("reaps", "wait4"),
        ("reads", "pthread_rwlock_lock (contended)"),
        ("times_out", "sem_timedwait (contended)"),
    ] {
        let call = &json_of(&dir, &format!("slowest run.fdr {caller}"))["calls"][0];
        let mut causes = call["causes"].as_array().unwrap().iter();
        let blocked = causes.find(|cause| cause["kind"] == "blocked").unwrap();
        assert_eq!(blocked["stack"][1], frame, "{call}");
    }
}

#[test]
fn a_handler_on_a_small_stack_of_its_own_still_fits() {
    let dir = stock_app(
        "gcc -Wl,-z,now",
        r#"#include <sys/auxv.h>
    static void says(int signal) { write(1, "handled\n", 8); }
    int main(void) {
        char *pages = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(pages, 4096, PROT_NONE);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = says, .sa_flags = SA_ONSTACK}, 0);
        for (long room = 1536; room < 12288; room += 256) {
            int status;
            CHECK(!sigaltstack(&(stack_t){pages + 4096, 0, getauxval(AT_MINSIGSTKSZ) + room}, 0));
            if (!fork()) raise(SIGUSR1), _exit(0);
            wait(&status), printf("%ld: %d\n", room, status);
        }
    }"#,
    );
    same_when_recorded(&dir, "--libc");
}

#[test]
fn they_are_no_part_of_coverage_and_a_static_program_is_told_of() {
    let dir = app_by("gcc -g", WORKER);
    let covered = |flags| {
        dir.sh(&format!("fdr record -q {flags} -- ./app >/dev/null; fdr coverage")).ok().stdout
    };
    assert_eq!(covered("--libc"), covered(""));

    let run = app_by("gcc -static", WORKER).sh("fdr record --libc -- ./app").ok();
    assert!(run.stderr.contains("needs glibc as a shared library"), "{run}");
}
