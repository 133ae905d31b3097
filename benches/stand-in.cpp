// Prints the CPU time of one call in each of XRay's states. See stand-in.sh.
#include <stdio.h>
#include <time.h>
#include <xray/xray_log_interface.h>

static volatile int work;

[[clang::xray_always_instrument]] __attribute__((noinline)) void leaf() { work = 1; }

[[clang::xray_never_instrument]] static void handler(int32_t, XRayEntryType) { work = 2; }

[[clang::xray_never_instrument]] static void measure(const char *state) {
    const int calls = 500000;
    clock_t best = -1;
    for (int round = 0; round < 9; round++) {
        clock_t start = clock();
        for (int call = 0; call < calls; call++) leaf();
        clock_t took = clock() - start;
        if (best < 0 || took < best) best = took;
    }
    printf("%s\t%.1f\n", state, 1e9 * best / CLOCKS_PER_SEC / calls);
}

[[clang::xray_never_instrument]] static void record(const char *state, const char *options) {
    __xray_log_init_mode("xray-fdr", options);
    measure(state);
    __xray_log_finalize();
    __xray_log_flushLog();
}

[[clang::xray_never_instrument]] int main() {
    __xray_log_select_mode("xray-fdr");
    __xray_patch();
    record("xray-fdr, every call", "no_file_flush=true func_duration_threshold_us=0");
    record("xray-fdr, default threshold", "no_file_flush=true");
    measure("patched, after the flush");
    __xray_set_handler(handler);
    measure("a handler of the program's");
}
