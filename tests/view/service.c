// Handles 60 requests beside a busy thread. One sleeps, and with an argument the last one crashes.
#include <pthread.h>
#include <stddef.h>
#include <unistd.h>

int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
int parse(int id) { return fib(4 + id % 6); }
void fetch(int id) { usleep(id == 17 ? 300000 : 50); }
void store(volatile int *place) { *place = 1; }

void markup(void) __asm__("\"<img src=x onerror=alert(1)></script>\"");
void markup(void) {}

void handle(int id, int crashes) {
  int result = parse(id);
  fetch(id);
  store(crashes ? NULL : &result);
}

void *work(void *unused) {
  fib(15);
  return unused;
}

int main(int argc, char **argv) {
  pthread_t worker;
  pthread_create(&worker, NULL, work, argv);
  pthread_join(worker, NULL);
  markup();
  for (int id = 0; id < 60; id++) handle(id, argc > 1 && id == 59);
}
