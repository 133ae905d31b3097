// Leaves a fault's handler by siglongjmp, from the thread's stack and from an alternate one.
// expect: fault=1000 handler=1000 escape=1000 after=1000
// callers: after=main fault=main
// stdout: sum=1000
// status: 0
#include "keep.h"
#include <setjmp.h>
#include <signal.h>
STEP(after)
static sigjmp_buf back;
static char stack[65536];
static int *volatile nowhere;

KEEP void escape(void) { siglongjmp(back, 1); }
KEEP void handler(int signal) { escape(); }
KEEP void fault(void) { *nowhere = 1; }

int main(void) {
    static long sum;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
    while (sum < 1000) {
        int flags = sum % 2 ? SA_ONSTACK : 0;
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, 0);
        if (!sigsetjmp(back, 1)) fault();
        sum = after(sum);
    }
    printf("sum=%ld\n", sum);
}
