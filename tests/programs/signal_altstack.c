// Handlers run on alternate stacks, one below the thread's stack and one above its current frame.
// expect: in_handler=50200 handler=201 outer=201 after=201
// callers: after=outer in_handler=handler
// stdout: sum=50200 after=201
// status: 0
#include "keep.h"
#include <signal.h>
STEP(in_handler)
STEP(after)
static volatile long sum, calls = 1;
static char low[32768];

KEEP void handler(int signal) {
    for (long i = 0; i < calls; i++) sum = in_handler(sum);
}

KEEP long outer(long x) {
    raise(SIGUSR1);
    volatile long result = after(x);
    return result;
}

int main(void) {
    char high[sizeof low];
    long n = 0;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    for (int i = 0; i <= 200; i++) {
        if (sigaltstack(&(stack_t){.ss_sp = i % 2 ? high : low, .ss_size = sizeof low}, 0)) return 1;
        if (i == 200) calls = MANY;
        n = outer(n);
    }
    printf("sum=%ld after=%ld\n", sum, n);
}
