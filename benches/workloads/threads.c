/* The cost of a tiny call on each of several threads that run at once: prints the slowest thread's
 * median round, in nanoseconds. Usage: threads COUNT. With -DFLOOR the call reads the TSC twice. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 100000, WARM_UP = 50, ROUNDS = 101, MOST = 64 };

static pthread_barrier_t together;

__attribute__((noinline)) void leaf(volatile unsigned long long *sink) {
#ifdef FLOOR
  *sink = __builtin_ia32_rdtsc();
  *sink = __builtin_ia32_rdtsc();
#else
  *sink = 0;
#endif
}

static int ascending(const void *one, const void *other) {
  return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static void *run(void *median) {
  unsigned long long sink;
  double rounds[ROUNDS];
  pthread_barrier_wait(&together);
  for (int round = -WARM_UP; round < ROUNDS; round++) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 0; i < CALLS; i++) leaf(&sink);
    clock_gettime(CLOCK_MONOTONIC, &end);
    if (round >= 0) rounds[round] = ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / CALLS;
  }
  qsort(rounds, ROUNDS, sizeof *rounds, ascending);
  *(double *)median = rounds[ROUNDS / 2];
  return NULL;
}

int main(int argc, char **argv) {
  int count = argc > 1 ? atoi(argv[1]) : 1;
  pthread_t threads[MOST];
  double medians[MOST], slowest = 0;
  if (count < 1 || count > MOST || pthread_barrier_init(&together, NULL, (unsigned)count)) return 2;
  for (int i = 0; i < count; i++)
    if (pthread_create(&threads[i], NULL, run, &medians[i])) return 1;
  for (int i = 0; i < count; i++) {
    pthread_join(threads[i], NULL);
    if (medians[i] > slowest) slowest = medians[i];
  }
  printf("%.2f\n", slowest);
  return 0;
}
