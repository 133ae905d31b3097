//! Detours that are turned on while the program runs.

use super::*;

/// `inner` has three instructions in the bytes of its entry's jump.
const INNER: &str = r#"long inner(long);
    __asm__(".text; .p2align 5; .globl inner; .type inner, @function; inner: .cfi_startproc;"
            "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16; push %rbp; .cfi_def_cfa_offset 24;"
            "lea 1(%rdi), %rax; pop %rbp; .cfi_def_cfa_offset 16; pop %rbx; .cfi_def_cfa_offset 8; ret;"
            ".cfi_endproc; .size inner, . - inner; .p2align 5");
"#;

/// The handler stays at each instruction in turn, on a stack of its own or not, while the function is
/// turned on by the handler itself or by another thread.
#[test]
fn a_signal_handler_returns_into_the_stub_of_a_run_that_has_been_replaced() {
    let main = r#"static volatile int left;
        static int has_thread;
        static sem_t asked, done;
        static void *enables(void *unused) { for (;; sem_post(&done)) while (sem_wait(&asked), set("inner", 1)) sem_post(&asked); }
        INLINE long stepping(long x) { set_trap_flag(1); x = inner(x); set_trap_flag(0); return x; }
        static void stepped(int signal, siginfo_t *info, void *context) {
          if (left--) return;
          ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
          if (has_thread) sem_post(&asked), sem_wait(&done); else CHECK(!set("inner", 1));
        }
        int main(void) {
          static char stack[1 << 18];
          sem_init(&asked, 0, 0), sem_init(&done, 0, 0);
          sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
          for (int way = 0; way < 4; way++) {
            if (way == 2) has_thread = 1, start(enables, 0);
            sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = stepped, .sa_flags = SA_SIGINFO | way % 2 * SA_ONSTACK}, 0);
            for (int steps = 0; steps < 10; steps++) {
              CHECK(!set("inner", 0));
              left = steps;
              CHECK(stepping(steps) == steps + 1);
            }
          }
        }"#;
    let dir = stock_app("gcc", &format!("{SWITCH}{INNER}{main}"));
    same_when_recorded(&dir, "--patch --only inner").ok();
    assert!(dir.report("run.fdr").calls("inner") > 0);
}

#[test]
fn threads_that_wait_notice_no_pause() {
    let main = r#"#include <poll.h>
        #include <sys/epoll.h>
        static int ends[2];
        static sem_t started;
        static void *waits(void *way) {
          struct epoll_event event = {EPOLLIN};
          int set = epoll_create1(0);
          sigset_t all;
          epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event);
          sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, 0), sem_post(&started);
          if ((long)way == 0) CHECK(epoll_wait(set, &event, 1, -1) == 1);
          if ((long)way == 1) CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, 100000) == 1);
          if ((long)way == 2) CHECK(sigtimedwait(&all, 0, &(struct timespec){100}) == SIGUSR1);
          return (void *)repeat(inner, 10);
        }
        int main(void) {
          pthread_t threads[3];
          CHECK(!pipe(ends) && !sem_init(&started, 0, 0));
          for (long way = 0; way < 3; way++) threads[way] = start(waits, way), sem_wait(&started);
          for (int done = 0; done < 20; usleep(500)) set("inner", 0), done += !set("inner", 1);
          CHECK(write(ends[1], "", 1) == 1 && !pthread_kill(threads[2], SIGUSR1));
          for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
          CHECK(waitpid(-1, 0, __WALL | WNOHANG) == -1 && errno == ECHILD);
        }"#;
    let dir = stock_app("gcc", &format!("{SWITCH}{INNER}{main}"));
    same_when_recorded(&dir, "--patch").ok();
    assert_eq!(dir.report("run.fdr").whole_calls("inner"), 30);
}

#[test]
fn without_a_pause_a_function_stays_off_and_the_log_says_so() {
    let main = r#"#include <sys/ioctl.h>
        static int ends[2];
        static char bytes[1 << 20];
        static void *writes(void *unused) { CHECK(write(ends[1], bytes, sizeof bytes) == sizeof bytes); return 0; }
        static int is_writing(void) { int held; return !ioctl(ends[0], FIONREAD, &held) && held == fcntl(ends[0], F_GETPIPE_SZ); }
        int main(int argc, char **argv) {
          CHECK(!pipe(ends));
          pthread_t thread = start(writes, 0);
          while (!is_writing()) {}
          /* Either ptrace is refused, or a stop would cut a write short. */
          if (argc > 1) refuse(SYS_ptrace, EPERM); else CHECK(set("inner", 1));
          for (long got = 0; got < sizeof bytes;) got += read(ends[0], (char[4096]){}, 4096);
          pthread_join(thread, 0);
          if (argc > 1) { start((void *)pause, 0); CHECK(set("inner", 1)); }
          repeat(inner, 10);
        }"#;
    let refuse = include_str!("refuse.h");
    let dir = stock_app("gcc -w", &format!("{refuse}{SWITCH}{INNER}{main}"));
    for argument in ["", "refuse"] {
        let run = dir.sh(&format!("fdr record --patch --only main -- ./app {argument}")).ok();
        assert!(run.stderr.contains("app stay off: turning them on takes a pause"), "{run}");
        assert_eq!(dir.report("run.fdr").calls("inner"), 0);
    }
}

#[test]
fn fdr_enable_reaches_the_threads_of_a_paused_program() {
    let main = r#"STEP(begin)
        static void *spins(void *unused) { for (;;) other(0); }
        int main(void) { start(spins, 0); touch("ready"); await("go"); begin(0); touch("seen"); await("end"); repeat(inner, 100); }"#;
    let dir = stock_app("gcc", &format!("{INNER}{main}"));
    let mut recording = Background::shell(&dir, "fdr record --patch --paused -- ./app");
    until_exists(&dir, "ready");
    dir.sh("fdr enable run.fdr; touch go").ok();
    until_exists(&dir, "seen");
    until("the switch is carried out", || {
        let info = dir.fdr(&["info", "run.fdr", "--format", "json"]).ok().json();
        let is_on = |switch: &Value| switch["on"] == true;
        info["recordings"][0]["switches"].as_array()?.iter().any(is_on).then_some(())
    });
    dir.write("end", "");
    assert!(recording.ended().success());
    assert_eq!(dir.report("run.fdr").calls("inner"), 100);
}
