// Starts itself by posix_spawn, and through a shell that has no sleds.
// expect: main=7 in_parent=5 in_child=600
// stdout: sum=5 failed=0
// status: 0
#include "keep.h"
#include <spawn.h>
#include <sys/wait.h>
STEP(in_parent)
STEP(in_child)

int main(int argc, char **argv) {
    long sum = 0;
    int failed = 0, status;
    if (argc > 1) {
        while (sum < 100) sum = in_child(sum);
        return 0;
    }
    for (pid_t pid; sum < 5; sum = in_parent(sum))
        failed += posix_spawn(&pid, argv[0], 0, 0, (char *[]){argv[0], "again", 0}, environ) != 0;
    while (wait(&status) > 0) failed += status != 0;
    setenv("SELF", argv[0], 1);
    failed += system("\"$SELF\" again") != 0;
    printf("sum=%ld failed=%d\n", sum, failed);
}
