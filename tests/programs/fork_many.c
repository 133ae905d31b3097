// Two thousand short children, a hundred at a time, as a forking server has.
// expect: main=1 in_parent=2000 in_child=6000
// stdout: sum=2000 failed=0
// status: 0
#include "keep.h"
#include <sys/wait.h>
STEP(in_parent)
STEP(in_child)

int main(void) {
    long sum = 0;
    int failed = 0, status;
    while (sum < 2000) {
        if (!fork()) _exit(in_child(in_child(in_child(-3))));
        sum = in_parent(sum);
        while (sum % 100 == 0 && wait(&status) > 0) failed += status != 0;
    }
    printf("sum=%ld failed=%d\n", sum, failed);
}
