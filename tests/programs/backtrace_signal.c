// A sampling profiler's handler walks the stack from wherever the timer lands, the recorder
// included, and must reach the program's own frames.
// expect: sample_here=1
// stdout: lost=0
// status: 0
// libfdr: shared
#include "keep.h"
#include <execinfo.h>
#include <signal.h>
#include <sys/time.h>
STEP(work)
static void *volatile in_main;
static volatile int samples, lost;

KEEP void handler(int signal) {
    void *frames[64];
    int found = 0;
    if (!in_main) return;
    for (int n = backtrace(frames, 64); n--;) found |= frames[n] == in_main;
    samples++;
    lost += !found;
}

KEEP void sample_here(void) {
    in_main = __builtin_return_address(0);
    for (long x = 0; samples < 100;) x = work(x);
    in_main = 0;
}

int main(void) {
    void *frame;
    backtrace(&frame, 1); // The first call loads a library, which a handler may not.
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, 0);
    sample_here();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
    printf("lost=%d\n", lost);
}
