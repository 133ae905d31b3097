// Linked into a workload, starts XRay's own runtime before main.
//
// By default that is FDR mode with a ring as large as fdr's, keeping every call as fdr does. With
// COUNT_TO set, it is a handler that counts entries, and writes "ADDRESS CALLS" lines to that file.
#include <cstdio>
#include <cstdlib>
#include <xray/xray_interface.h>
#include <xray/xray_log_interface.h>

static unsigned long *calls;

[[clang::xray_never_instrument]] static void count(int32_t function, XRayEntryType kind) { calls[function] += kind == ENTRY; }

[[clang::xray_never_instrument]] static void write_counts() {
  FILE *file = std::fopen(std::getenv("COUNT_TO"), "w");
  for (size_t id = 1; id <= __xray_max_function_id(); id++)
    std::fprintf(file, "%lx %lu\n", (unsigned long)__xray_function_address((int32_t)id), calls[id]);
  std::fclose(file);
}

[[clang::xray_never_instrument, gnu::constructor]] static void start() {
  if (std::getenv("COUNT_TO")) {
    calls = new unsigned long[__xray_max_function_id() + 1]();
    __xray_set_handler(count);
    std::atexit(write_counts);
  } else if (__xray_log_select_mode("xray-fdr") != XRAY_REGISTRATION_OK ||
             __xray_log_init_mode("xray-fdr", "buffer_size=65536:buffer_max=1024:func_duration_threshold_us=0") !=
                 XRAY_LOG_INITIALIZED) {
    std::abort();
  }
  if (__xray_patch() != SUCCESS) std::abort();
}
