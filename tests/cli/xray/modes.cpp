// Takes a mode of its own and XRay's two through their states, in and out of order.
#include "common.h"

NEVER XRayBuffer next(XRayBuffer last) { return last.Data ? XRayBuffer{} : XRayBuffer{"abc", 3}; }
NEVER XRayLogInitStatus init(size_t size, size_t count, void *config, size_t length) {
    printf("  init %zu %zu %s %zu\n", size, count, (char *)config, length);
    __xray_log_set_buffer_iterator(next);
    return XRAY_LOG_INITIALIZING;
}
NEVER XRayLogInitStatus finalize() { return XRAY_LOG_FINALIZING; }
NEVER XRayLogFlushStatus flush() { return XRAY_LOG_FLUSHING; }
NEVER void handler(int32_t id, XRayEntryType kind) { printf("  handler %d %d\n", id, kind); }
NEVER void print(const char *mode, XRayBuffer buffer) { printf("  %s %zu\n", mode, buffer.Size); }
NEVER void count(const char *mode, XRayBuffer buffer) {
    auto *bytes = (const unsigned char *)buffer.Data;
    printf("  %s starts with %d, fits %d\n", mode, bytes[0], buffer.Size <= 1024 + 16);
}

NEVER void state() {
    const char *mode = __xray_log_get_current_mode();
    printf("mode %s\n", mode ? mode : "none");
    SHOW(__xray_log_flushLog());
    SHOW(__xray_log_finalize());
    SHOW(__xray_log_process_buffers(print));
    leaf();
}

int main() {
    state();
    SHOW(__xray_log_init_mode("xray-fdr", ""));
    SHOW(__xray_log_select_mode("mine"));
    XRayLogImpl mine{init, finalize, handler, flush}, part{init, finalize, handler, nullptr};
    SHOW(__xray_log_register_mode("mine", part));
    SHOW(__xray_log_register_mode("mine", mine));
    SHOW(__xray_log_register_mode("mine", mine));
    SHOW(__xray_log_register_mode("xray-fdr", mine));
    SHOW(__xray_log_select_mode("mine"));
    SHOW(__xray_patch());
    SHOW(__xray_log_init_mode("other", ""));
    SHOW(__xray_log_init_mode("mine", nullptr));
    SHOW(__xray_log_init_mode("mine", "a=b"));
    SHOW(__xray_log_init_mode_bin("mine", "c=d", 4));
    SHOW(__xray_log_init(1, 2, (void *)"e=f", 3));
    state();
    __xray_log_remove_buffer_iterator();
    __xray_remove_log_impl();
    state();
    __xray_set_log_impl(mine);
    state();
    __xray_set_log_impl(part);
    state();

    SHOW(__xray_log_select_mode("xray-fdr"));
    state();
    const char *config = "buffer_size=1024,buffer_max=5 no_file_flush='true':grace_period_ms=1:"
                         "func_duration_threshold_us=0";
    for (int round = 0; round < 2; round++) {
        SHOW(__xray_log_init_mode("xray-fdr", config));
        SHOW(__xray_log_init_mode("xray-fdr", config));
        for (int call = 0; call < 20000; call++) leaf();
        SHOW(__xray_log_flushLog());
        SHOW(__xray_log_process_buffers(count));
        SHOW(__xray_log_finalize());
        SHOW(__xray_log_finalize());
        SHOW(__xray_log_init_mode("xray-fdr", config));
        SHOW(__xray_log_process_buffers(count));
        SHOW(__xray_log_flushLog());
        state();
    }

    SHOW(__xray_unpatch());
    SHOW(__xray_log_select_mode("xray-basic"));
    state();
    SHOW(__xray_log_init_mode("xray-basic", ""));
    SHOW(__xray_log_init_mode("xray-basic", ""));
    state();
}
