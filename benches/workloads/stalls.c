/* Times every call of a tiny function for SECONDS. Prints, in nanoseconds, the mean, the 99.99th
 * percentile and the longest, and then how many calls took over 100 microseconds. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { STEP = 16, BINS = 1 << 16 };

static volatile unsigned long long sink;
static unsigned long long bins[BINS];

__attribute__((noinline)) void leaf(void) { sink = 0; }

static inline __attribute__((always_inline)) double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  double start = seconds(), length = argc > 1 ? atof(argv[1]) : 60;
  unsigned long long first = __builtin_ia32_rdtsc(), last = first, longest = 0, calls = 0;
  for (; seconds() - start < length; calls += 1000000) {
    for (int i = 0; i < 1000000; i++) {
      leaf();
      unsigned long long now = __builtin_ia32_rdtsc(), took = now - last;
      bins[took / STEP < BINS ? took / STEP : BINS - 1]++;
      if (took > longest) longest = took;
      last = now;
    }
  }
  double tick = (seconds() - start) * 1e9 / (double)(last - first);
  unsigned long long below = 0, stalls = 0;
  int tail = 0;
  for (int bin = 0; bin < BINS; bin++) {
    if (below < calls - calls / 10000) tail = bin;
    below += bins[bin];
    if (bin * STEP * tick > 100000) stalls += bins[bin];
  }
  printf("%.1f %.0f %.0f %llu\n", (double)(last - first) * tick / (double)calls, (tail + 1) * STEP * tick,
         (double)longest * tick, stalls);
  return 0;
}
