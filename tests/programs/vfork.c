// A vfork child makes calls in its parent's memory, then executes the program or just exits.
// expect: in_child=50009 after_exec=500 after=10
// callers: after=main
// stdout: sum=10 failed=0
// status: 0
#include "keep.h"
#include <sys/wait.h>
STEP(in_child)
STEP(after_exec)
STEP(after)

KEEP void child(int round) {
    for (long x = 0; x < (round == 4 ? MANY : 1);) x = in_child(x);
    if (round % 2) execl("/proc/self/exe", "program", "again", (char *)0);
    _exit(round % 2);
}

int main(int argc, char **argv) {
    static long sum;
    static int failed, status;
    if (argc > 1) {
        for (long x = 0; x < 100;) x = after_exec(x);
        return 0;
    }
    while (sum < 10) {
        if (!vfork()) child(sum);
        wait(&status);
        failed += status != 0;
        sum = after(sum);
    }
    printf("sum=%ld failed=%d\n", sum, failed);
}
