// What the programs that are linked against both runtimes share.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xray/xray_interface.h>
#include <xray/xray_log_interface.h>

#define ALWAYS extern "C" [[clang::xray_always_instrument]] __attribute__((noinline))
#define WITH_ARGUMENT \
    extern "C" [[clang::xray_always_instrument, clang::xray_log_args(1)]] __attribute__((noinline))
#define NEVER [[clang::xray_never_instrument]] __attribute__((noinline)) static
#define SHOW(call) printf("%s = %ld\n", #call, (long)(call))

static volatile int work;

ALWAYS void leaf() { work = 1; }
ALWAYS void branch() { leaf(); work = 2; }
ALWAYS void jumps() { work = 3; leaf(); }
WITH_ARGUMENT void takes(long value) { work = value; }
ALWAYS void sleeps() { usleep(120000); leaf(); work = 4; }

NEVER void calls() {
    branch();
    jumps();
    takes(42);
}

NEVER void in_thread(void (*body)()) {
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *body) -> void * {
        ((void (*)())body)();
        return nullptr;
    }, (void *)body);
    pthread_join(thread, nullptr);
}

NEVER int id_of(void (*function)()) {
    for (int id = 1; id <= (int)__xray_max_function_id(); id++)
        if (__xray_function_address(id) == (uintptr_t)function) return id;
    abort();
}
