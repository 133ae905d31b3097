/* Four functions that take the same time in all, in calls of very different lengths.
 * Usage: mixture [ROUNDS]. */
#include <stdlib.h>

#define STEPS(name, steps)                                              \
  __attribute__((noinline)) unsigned long name(unsigned long value) {   \
    for (int step = 0; step < steps; step++) {                          \
      __asm__ volatile("" : "+r"(value));                               \
      value *= value;                                                   \
    }                                                                   \
    return value;                                                       \
  }

STEPS(steps_8, 8)
STEPS(steps_64, 64)
STEPS(steps_512, 512)
STEPS(steps_4096, 4096)

int main(int argc, char **argv) {
  unsigned long value = 1;
  for (long round = argc > 1 ? atol(argv[1]) : 100000; round > 0; round--) {
    for (int call = 0; call < 512; call++) value = steps_8(value);
    for (int call = 0; call < 64; call++) value = steps_64(value);
    for (int call = 0; call < 8; call++) value = steps_512(value);
    value = steps_4096(value);
  }
  return value != 1;
}
