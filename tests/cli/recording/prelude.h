#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noinline, noipa))
#endif
#define INLINE static inline __attribute__((always_inline))
/* Also keeps the call before it from becoming a tail call. */
#define PIN __asm__ volatile("" : : : "memory")
#define STEP(name) \
  KEEP long name(long x) { __asm__ volatile("" : "+r"(x) : : "memory"); return x + 1; }
#define CHECK(condition) \
  do { if (!(condition)) { fprintf(stderr, "line %d: %s\n", __LINE__, #condition); _exit(99); } } while (0)

STEP(work)
STEP(other)

INLINE long repeat(long (*step)(long), long times) {
  long done = 0;
  while (done < times) done = step(done);
  return done;
}

INLINE void touch(const char *name) { close(creat(name, 0600)); }
INLINE void await(const char *name) { while (access(name, F_OK)) usleep(1000); }

INLINE uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

INLINE pthread_t start(void *(*body)(void *), long argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, 0, body, (void *)argument) == 0);
  return thread;
}

/* Single-stepping: while the flag is set, SIGTRAP follows every instruction. */
enum { TRAP_FLAG = 0x100 };
INLINE void set_trap_flag(int on) {
  __asm__ volatile("lea -128(%%rsp), %%rsp; pushfq; andq %0, (%%rsp); orq %1, (%%rsp); popfq; lea 128(%%rsp), %%rsp"
                   : : "i"(~TRAP_FLAG), "r"(on ? (long)TRAP_FLAG : 0) : "memory", "cc");
}
#define UNRECORDED __attribute__((no_instrument_function))
