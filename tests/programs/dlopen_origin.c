// dlopen searches its caller's RUNPATH, and reads $ORIGIN as its caller's directory.
// expect: plugin=2
// stdout: sum=2
// status: 0
// flags: -ldl -Wl,--enable-new-dtags,-rpath,$ORIGIN/../plugins
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    const char *names[] = {"libplugin.so", "$ORIGIN/../plugins/libplugin.so"};
    long sum = 0;
    for (int i = 0; i < 2; i++) {
        void *library = dlopen(names[i], RTLD_NOW);
        if (!library) return puts(dlerror()), 1;
        sum = ((long (*)(long))dlsym(library, "plugin"))(sum);
        dlclose(library);
    }
    printf("sum=%ld\n", sum);
}
