// Changes directory, then works, forks and executes itself. Nothing may appear in the new one.
// expect: work=50000 in_child=100 after_exec=100
// stdout: child=0 empty=1
// status: 0
#include "keep.h"
#include <sys/wait.h>
STEP(work)
STEP(in_child)
STEP(after_exec)

int main(int argc, char **argv) {
    char elsewhere[] = "elsewhereXXXXXX";
    int status = -1;
    if (argc > 1) {
        for (long x = 0; x < 100;) x = after_exec(x);
        return 0;
    }
    if (!mkdtemp(elsewhere) || chdir(elsewhere)) return 1;
    for (long x = 0; x < MANY;) x = work(x);
    if (!fork()) {
        for (long x = 0; x < 100;) x = in_child(x);
        execl("/proc/self/exe", argv[0], "again", (char *)0);
        _exit(1);
    }
    wait(&status);
    printf("child=%d empty=%d\n", status, !chdir("..") && !rmdir(elsewhere));
}
