// Initializes again and again, and swaps handlers, while other threads make calls.
#include "common.h"

static int is_done, leaf_id, wrong;

NEVER void check(int32_t id, XRayEntryType) {
    if (id != leaf_id) __atomic_add_fetch(&wrong, 1, __ATOMIC_RELAXED);
}

NEVER void *spin(void *) {
    while (!__atomic_load_n(&is_done, __ATOMIC_RELAXED)) leaf();
    return nullptr;
}

int main() {
    leaf_id = id_of(leaf);
    pthread_t threads[2];
    for (auto &thread : threads) pthread_create(&thread, nullptr, spin, nullptr);
    int rounds = 0;
    for (int round = 0; round < 6; round++) {
        __xray_log_select_mode("xray-fdr");
        auto status = __xray_log_init_mode("xray-fdr", "func_duration_threshold_us=0 no_file_flush=1");
        __xray_patch();
        if (round % 2) __xray_set_handler(check);
        usleep(2000);
        __xray_unpatch();
        __xray_patch();
        rounds += status == XRAY_LOG_INITIALIZED && __xray_log_finalize() == XRAY_LOG_FINALIZED &&
                  __xray_log_flushLog() == XRAY_LOG_FLUSHED;
    }
    __atomic_store_n(&is_done, 1, __ATOMIC_RELAXED);
    for (auto thread : threads) pthread_join(thread, nullptr);
    printf("rounds %d, wrong ids %d\n", rounds, wrong);
}
