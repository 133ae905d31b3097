// Writes a log. The argument says which scene it holds.
#include "common.h"

NEVER void custom(void *, size_t) {}
NEVER void plain(int32_t, XRayEntryType) {}
ALWAYS void emits() {
    getpid();
    __xray_customevent("hello", 5);
    getpid();
}

NEVER void mixed() {
    calls();
    in_thread(calls);
    sleeps();
    emits();
}

NEVER void changes() {
    __xray_unpatch_function(id_of(leaf));
    calls();
    __xray_set_customevent_handler(custom);
    emits();
    __xray_remove_handler_arg1();
    calls();
    __xray_set_handler(plain);
    calls();
}

int main(int, char **argv) {
    auto is = [&](const char *scene) { return strcmp(argv[1], scene) == 0; };
    const char *mode = __xray_log_get_current_mode();
    bool is_fdr = mode && strcmp(mode, "xray-fdr") == 0;
    if (is_fdr) SHOW(__xray_log_init_mode(mode, "grace_period_ms=1"));
    if (is("mixed") || is("killed")) mixed();
    if (is("changes")) changes();
    if (is("killed")) abort();
    if (is("forks")) {
        // Before the fork, XRay's thread has nothing that the child would write a second time.
        in_thread(leaf);
        if (fork() != 0) wait(nullptr), branch();
        else jumps();
    }
    if (is("long"))
        for (int call = 0; call < 30000; call++) branch();
    if (is_fdr) {
        SHOW(__xray_log_finalize());
        leaf();
        SHOW(__xray_log_flushLog());
    }
}
