/* For SECONDS, starts and ends threads that record, and forks a child now and then. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile long sink;

__attribute__((noinline)) void leaf(void) { sink = 0; }

__attribute__((noinline)) void *request(void *calls) {
  for (long i = 0; i < (long)calls; i++) leaf();
  return NULL;
}

int main(int argc, char **argv) {
  long threads = 0;
  for (time_t end = time(NULL) + (argc > 1 ? atol(argv[1]) : 600); time(NULL) < end; usleep(2000)) {
    pthread_t started[8];
    for (int i = 0; i < 8; i++)
      if (pthread_create(&started[i], NULL, request, (void *)(++threads % 17 ? 20L : 20000L))) return 1;
    for (int i = 0; i < 8; i++) pthread_join(started[i], NULL);
    if (threads % 160 == 0) {
      if (fork() == 0) _exit(request((void *)100L) != NULL);
      wait(NULL);
    }
  }
  printf("%ld\n", threads);
  return 0;
}
