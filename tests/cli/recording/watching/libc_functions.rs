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
