// Callers keep values in the extra registers that ms_abi and preserve_most functions promise.
// expect: windows=50000 most=50000
// stdout: wrong=0
// status: 0
#include "keep.h"
#ifdef __clang__
#define MOST __attribute__((preserve_most))
#else
#define MOST __attribute__((no_caller_saved_registers, target("general-regs-only")))
#endif
static volatile long calls;

KEEP __attribute__((ms_abi)) void windows(void) { calls++; }
KEEP MOST void most(void) { calls++; }

#define EACH(do) do(0) do(1) do(2) do(3) do(4) do(5) do(6) do(7) do(8) do(9)
#define SET(n) long g##n = i + n; double v##n = i + n; __asm__ volatile("" : "+r"(g##n), "+x"(v##n));
#define CHECK(n) wrong += g##n != i + n || v##n != i + n;

int main(void) {
    static volatile long wrong, i;
    for (; i < MANY; i++) {
        { EACH(SET) windows(); EACH(CHECK) }
        { EACH(SET) most(); EACH(CHECK) }
    }
    printf("wrong=%ld\n", wrong);
}
