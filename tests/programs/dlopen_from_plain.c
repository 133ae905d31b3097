// An executable without sleds, as an interpreter is, twice loads and unloads a library with them.
// expect: eager_start=2 eager_work=22 eager_stop=2 main=0
// stdout: sum=20
// status: 0
// flags: -ldl
// sleds: no
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    long sum = 0;
    for (int i = 0; i < 2; i++) {
        void *library = dlopen("libeager.so", RTLD_LAZY);
        if (!library) return 1;
        sum += *(long *)dlsym(library, "eager_sum");
        dlclose(library);
    }
    printf("sum=%ld\n", sum);
}
