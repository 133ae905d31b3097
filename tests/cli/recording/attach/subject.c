/* A program to attach to. Each argument names what one thread does, the first being the main thread, and each
 * checks itself all the time. At SIGTERM it checks its code and that no thread is stuck, and exits with 0. */
#include <dlfcn.h>
#include <fcntl.h>
#include <immintrin.h>
#include <link.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>

enum { MOST_THREADS = 64, TIMEOUT_MS = 300 };
static volatile long rounds[MOST_THREADS];
static __thread volatile long *own_rounds;
static volatile int is_ending;

/* Its frame makes a jump at its entry replace several instructions. */
KEEP long framed(long x) {
  volatile long kept[4] = {x, x + 1};
  return work(kept[0]) + other(kept[1]);
}

INLINE void round_done(void) {
  long before = *own_rounds;
  CHECK(framed(before) == 2 * before + 3);
  *own_rounds = before + 1;
}

KEEP void spins(void) { for (;;) round_done(); }

#define GENERAL "rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15"
#define VECTORS "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"
/* Has a known value in each register, in the flags and in errno, nearly all the time. */
__attribute__((target("avx2"))) KEEP void holds_registers(void) {
  for (_mm_setcsr(0x7f80);; round_done()) {
    long count = 1000000;
    errno = 4711;
    __asm__ volatile(
        ".irp r, " GENERAL "; mov $0x1234567, %%\\r; .endr; vmovq %%rbx, %%xmm0\n"
        ".irp n, " VECTORS "; vpbroadcastq %%xmm0, %%ymm\\n; .endr; stc; std\n"
        "1: dec %0; jnz 1b; jnc 2f; cld\n"
        ".irp r, " GENERAL "; cmp $0x1234567, %%\\r; jne 2f; .endr\n"
        ".irp n, " VECTORS "; vextracti128 $1, %%ymm\\n, %%xmm\\n; vmovq %%xmm\\n, %%rcx; cmp %%rbx, %%rcx; jne 2f; .endr\n"
        "jmp 3f; 2: ud2; 3: vzeroupper"
        : "+a"(count) :
        : "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "cc", "memory");
    CHECK(errno == 4711 && _mm_getcsr() == 0x7f80);
  }
}

KEEP void allocates(void) {
  char *blocks[64] = {0};
  for (unsigned i = 0;; i++, round_done()) {
    char **block = &blocks[i * 7 % 64];
    CHECK(!*block || **block == (char)(block - blocks));
    free(*block);
    *(*block = malloc(1100 + i * 37 % 9000)) = block - blocks;
  }
}

/* The handler of SIGTERM waits for the other threads, so it must not interrupt one that has a lock of the loader. */
INLINE void mask_ending(int how) { pthread_sigmask(how, &(sigset_t){{1 << (SIGTERM - 1)}}, 0); }

KEEP void loads(void) {
  for (;; round_done()) {
    mask_ending(SIG_BLOCK);
    void *library = dlopen("libresolv.so.2", RTLD_NOW);
    CHECK(library && dlclose(library) == 0);
    mask_ending(SIG_UNBLOCK);
    repeat(work, 20000);
  }
}

KEEP void forks(void) {
  for (int status;; round_done()) {
    pid_t child = fork();
    if (child == 0) _exit(framed(2));
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
  }
}

static void *ends_at_once(void *nothing) { return (void *)framed(2); }
KEEP void starts_threads(void) {
  mask_ending(SIG_BLOCK);
  for (void *result;; round_done()) CHECK(pthread_join(start(ends_at_once, 0), &result) == 0 && result == (void *)7);
}

/* Is mostly in a handler that has interrupted malloc. */
static void lingers(int signal) { repeat(work, 20000); }
KEEP void handles(void) {
  signal(SIGALRM, lingers);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 4000}, {0, 4000}}, 0);
  allocates();
}

static volatile long received;
static void receives(int signal, siginfo_t *info, void *context) { CHECK(info->si_value.sival_ptr == (void *)received++); }
/* Sends itself numbered signals. */
KEEP void signals(void) {
  sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = receives, .sa_flags = SA_SIGINFO}, 0);
  for (long sent = 0;; round_done()) {
    CHECK(pthread_sigqueue(pthread_self(), SIGRTMIN, (union sigval){.sival_ptr = (void *)sent++}) == 0);
    CHECK(received == sent);
    repeat(work, 1000);
  }
}

/* Each of these waits for nothing, again and again, and leaves a file when it has first timed out. */
#define TIMES_OUT(name, preparation, has_timed_out) \
  KEEP void name(void) { \
    preparation; \
    for (;; touch(#name), round_done()) { \
      struct timespec span = {0, TIMEOUT_MS * 1000000}; \
      uint64_t began = nanoseconds(); \
      CHECK(((has_timed_out) && nanoseconds() - began >= TIMEOUT_MS * 1000000) || is_ending); \
    } \
  }
TIMES_OUT(epolls, int set = epoll_create1(0), epoll_wait(set, &(struct epoll_event){0}, 1, TIMEOUT_MS) == 0)
TIMES_OUT(polls, , poll(0, 0, TIMEOUT_MS) == 0)
TIMES_OUT(sleeps, , nanosleep(&span, 0) == 0)
TIMES_OUT(selects, sigset_t none; sigemptyset(&none), pselect(0, 0, 0, 0, &span, &none) == 0)
TIMES_OUT(awaits_signal, sigset_t none; sigemptyset(&none), sigtimedwait(&none, 0, &span) < 0 && errno == EAGAIN)

/* These wait for good. */
#define BLOCKS(name, preparation, call) \
  KEEP void name(void) { preparation; *own_rounds = -1; call; CHECK(is_ending); for (;;) pause(); }
BLOCKS(reads, int ends[2]; pipe(ends), read(ends[0], &ends, 1))
BLOCKS(pauses, , pause())
BLOCKS(waits, sem_t never; sem_init(&never, 0, 0), sem_wait(&never))
BLOCKS(locks, pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER; pthread_mutex_lock(&own), pthread_mutex_lock(&own))
BLOCKS(receives_all, int ends[2]; socketpair(AF_UNIX, SOCK_STREAM, 0, ends); write(ends[1], "", 1), recv(ends[0], &ends, 2, MSG_WAITALL))
BLOCKS(receives_many, int ends[2]; socketpair(AF_UNIX, SOCK_DGRAM, 0, ends); struct mmsghdr message = {0}, recvmmsg(ends[0], &message, 1, 0, 0))
/* A file that is never freed flushes under its own lock. */
BLOCKS(prints, int ends[2]; pipe(ends); FILE *full = fdopen(ends[1], "w"), while (fputc(0, full) == 0))

/* Sends numbers to a slow child, by each kind of write in turn, and each takes many stops to get through. */
KEEP void writes(void) {
  enum { COUNT = 1 << 17, HALF = COUNT * sizeof(int) / 2 };
  static int numbers[COUNT];
  int ends[2], next = 0;
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  if (fork() == 0)
    for (close(ends[1]);; usleep(10000)) {
      if (recv(ends[0], numbers, HALF / 4, MSG_WAITALL) < HALF / 4) _exit(0);
      for (int i = 0; i < COUNT / 8; i++) CHECK(numbers[i] == next++);
    }
  for (int kind = 0;; kind++, round_done()) {
    for (int i = 0; i < COUNT; i++) numbers[i] = next++;
    struct iovec halves[] = {{numbers, HALF}, {numbers + COUNT / 2, HALF}};
    long written = kind % 4 == 0   ? write(ends[1], numbers, 2 * HALF)
                   : kind % 4 == 1 ? send(ends[1], numbers, 2 * HALF, 0)
                   : kind % 4 == 2 ? writev(ends[1], halves, 2)
                                   : sendmsg(ends[1], &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0);
    CHECK(written == 2 * HALF);
  }
}

/* Takes the lowest descriptor for its own, as a shell does for `3<file`. */
KEEP void redirects(void) {
  int lowest = open("app.c", O_RDONLY), kept = dup2(lowest, 50);
  for (char first; close(lowest) == 0; round_done()) {
    usleep(50);
    CHECK(dup2(kept, lowest) == lowest);
    usleep(50);
    CHECK(pread(lowest, &first, 1, 0) == 1);
  }
  CHECK(!"its descriptor has been closed");
}

KEEP void draws(void) {
  static char bytes[1 << 20];
  for (int source = open("/dev/urandom", O_RDONLY);; round_done()) CHECK(read(source, bytes, sizeof bytes) == sizeof bytes);
}

/* Has every floating-point exception raise a signal. */
KEEP void traps(void) { _mm_setcsr(0); spins(); }

KEEP void forks_loaders(void) {
  for (int status;; round_done()) {
    pid_t child = fork();
    if (child == 0) _exit(!dlopen("libresolv.so.2", RTLD_NOW));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
}

KEEP void leaves(void) { *own_rounds = -1; pthread_exit(0); }

#define JOB(name) {#name, name}
static const struct job { const char *name; void (*run)(void); } jobs[] = {
    JOB(spins), JOB(holds_registers), JOB(allocates), JOB(loads), JOB(forks), JOB(starts_threads), JOB(handles),
    JOB(signals), JOB(epolls), JOB(polls), JOB(sleeps), JOB(selects), JOB(awaits_signal), JOB(reads), JOB(pauses),
    JOB(waits), JOB(locks), JOB(receives_all), JOB(prints), JOB(writes), JOB(leaves),
    JOB(receives_many), JOB(redirects), JOB(draws), JOB(traps), JOB(forks_loaders),
};
static char **names;
static int threads;

KEEP void *runs(void *index) {
  own_rounds = &rounds[(long)index];
  for (const struct job *job = jobs;; job++)
    if (!strcmp(job->name, names[(long)index])) job->run();
}

/* Of all that the executable cannot write itself: its code, its constants and the slots of its imports. */
static int add_to_sum(struct dl_phdr_info *object, size_t size, void *sum) {
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
    if (part->p_type == PT_GNU_RELRO || (part->p_type == PT_LOAD && !(part->p_flags & PF_W)))
      for (size_t i = 0; i < part->p_memsz; i++)
        *(uint64_t *)sum = *(uint64_t *)sum * 31 + ((unsigned char *)object->dlpi_addr)[part->p_vaddr + i];
  return 1;
}
static struct dl_phdr_info executable;
static int note_executable(struct dl_phdr_info *object, size_t size, void *nothing) { executable = *object; return 1; }
static uint64_t checksum(void) { uint64_t sum = 0; add_to_sum(&executable, 0, &sum); return sum; }
static uint64_t first_checksum;

static void ends(int signal) {
  is_ending = 1;
  CHECK(checksum() == first_checksum);
  for (int i = 0; own_rounds && i < threads; i++)
    for (long before = rounds[i]; before >= 0 && &rounds[i] != own_rounds && rounds[i] == before;) usleep(1000);
  _exit(0);
}
static void unasked(int signal) { CHECK(!"a signal has been added"); }

/* Says that it is ready just before the main thread starts its own job. */
int main(int argc, char **argv) {
  names = argv + 1, threads = argc - 1;
  dl_iterate_phdr(note_executable, 0);
  first_checksum = checksum();
  for (int number = 1; number <= SIGRTMAX; number++)
    if (number != SIGCHLD && number != SIGCONT) signal(number, number == SIGTERM ? ends : unasked);
  for (long i = 1; i < threads; i++) start(runs, i);
  touch("ready");
  return runs(0) != 0;
}
