// Forks by system call, so that no fork handler runs, and works on both sides at once.
// expect: before=100 in_parent=50000 in_child=50000
// stdout: child=0
// status: 0
#include "keep.h"
#include <sys/syscall.h>
#include <sys/wait.h>
STEP(before)
STEP(in_parent)
STEP(in_child)

int main(void) {
    int status = -1;
    for (long x = 0; x < 100;) x = before(x);
    if (!syscall(SYS_fork)) {
        for (long x = 0; x < MANY;) x = in_child(x);
        _exit(0);
    }
    for (long x = 0; x < MANY;) x = in_parent(x);
    wait(&status);
    printf("child=%d\n", status);
}
