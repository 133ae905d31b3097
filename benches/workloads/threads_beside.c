/* Preloaded, it gives a program 15 more threads. Each sleeps for 0.2 ms at a time. */
#include <pthread.h>
#include <time.h>

static void *naps(void *nothing) {
  for (;;) nanosleep(&(struct timespec){0, 200000}, 0);
}

__attribute__((constructor)) static void start_threads(void) {
  for (int i = 0; i < 15; i++) pthread_create(&(pthread_t){0}, 0, naps, 0);
}
