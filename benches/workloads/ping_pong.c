/* Two threads that wake each other through pipes, with some microseconds of work in each turn. Prints the context
 * switches that it has made for each second of its CPU time. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static int pipes[2][2];
static long turns, steps;

__attribute__((noinline)) static void take_turn(long own) {
  char byte = 0;
  if (read(pipes[own][0], &byte, 1) != 1) exit(1);
  for (long step = 0; step < steps; step++) __asm__ volatile("");
  if (write(pipes[!own][1], &byte, 1) != 1) exit(1);
}

static void *play(void *own) {
  for (long turn = 0; turn < turns; turn++) take_turn((long)own);
  return 0;
}

int main(int argc, char **argv) {
  pthread_t other;
  struct rusage usage;
  if (argc != 3 || pipe(pipes[0]) || pipe(pipes[1]) || write(pipes[0][1], "", 1) != 1) return 1;
  turns = atol(argv[1]), steps = atol(argv[2]);
  pthread_create(&other, 0, play, (void *)1);
  play(0);
  pthread_join(other, 0);
  getrusage(RUSAGE_SELF, &usage);
  printf("%f\n", (usage.ru_nvcsw + usage.ru_nivcsw) / ((double)clock() / CLOCKS_PER_SEC));
}
