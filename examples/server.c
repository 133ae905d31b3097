/* A server in which one request in 10,000 is slow, with a load generator built in.
 *
 *   fdr cc gcc -O2 -g -pthread examples/server.c -o server
 *   fdr record --budget 2% --slow 'handle>25ms' --snapshots slow -- ./server
 *   fdr slowest slow handle
 *
 * Usage: server [REQUESTS]. The source knows nothing of fdr. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A real server's functions are large, or in other files. These would be inlined. */
#define FUNCTION __attribute__((noinline)) static

enum { WORKERS = 2, SLOTS = 1024, TEXT = 2048, JOURNAL_ENTRIES = 10000 };

static long requests = 50000;
static atomic_long next_request, journal_length;
static _Atomic uint32_t table[SLOTS];

FUNCTION uint32_t mix(uint32_t hash, unsigned char byte) { return (hash ^ byte) * 16777619u; }

FUNCTION uint32_t checksum(const char *text) {
  uint32_t hash = 2166136261u;
  while (*text) hash = mix(hash, (unsigned char)*text++);
  return hash;
}

FUNCTION void read_request(long number, char *text) {
  int length = snprintf(text, TEXT, "PUT /item/%ld ", number);
  memset(text + length, 'a' + (int)(number % 26), (size_t)(TEXT - 1 - length));
  text[TEXT - 1] = 0;
}

/* Stands for an fsync on a busy disk. */
FUNCTION int sync_to_disk(void) {
  struct timespec left = {0, 40 * 1000 * 1000};
  while (nanosleep(&left, &left)) {}
  return (int)left.tv_sec;
}

FUNCTION int rotate_journal(void) { return sync_to_disk() == 0; }

FUNCTION int append_to_journal(void) {
  int is_full = ++journal_length % JOURNAL_ENTRIES == 0;
  return is_full && rotate_journal() > 0;
}

FUNCTION int store(uint32_t hash) {
  int rotated = append_to_journal();
  table[hash % SLOTS] = hash;
  return rotated;
}

FUNCTION int handle(long number) {
  char text[TEXT];
  read_request(number, text);
  return store(checksum(text));
}

static void *serve(void *slow) {
  for (long number; (number = next_request++) < requests;) *(long *)slow += handle(number);
  return NULL;
}

int main(int argc, char **argv) {
  if (argc > 1) requests = atol(argv[1]);
  pthread_t workers[WORKERS];
  long slow[WORKERS] = {0}, total = 0;
  for (int i = 0; i < WORKERS; i++)
    if (pthread_create(&workers[i], NULL, serve, &slow[i])) return 1;
  for (int i = 0; i < WORKERS; i++) {
    pthread_join(workers[i], NULL);
    total += slow[i];
  }
  printf("%ld requests, %ld slow\n", requests, total);
  return 0;
}
