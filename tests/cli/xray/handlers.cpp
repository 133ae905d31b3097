// Patches, and prints each call of each kind of handler.
#include "common.h"

NEVER void plain(int32_t id, XRayEntryType kind) { printf("  plain %d %d\n", id, kind); }
NEVER void first(int32_t id, XRayEntryType kind, uint64_t value) {
    printf("  first %d %d %lu\n", id, kind, value);
}
NEVER void custom(void *bytes, size_t size) { printf("  custom %.*s\n", (int)size, (char *)bytes); }
template <typename Type> NEVER void typed(Type type, const void *bytes, size_t size) {
    printf("  typed %d %.*s\n", (int)type, (int)size, (const char *)bytes);
}
NEVER void once(int32_t id, XRayEntryType kind) {
    printf("  once %d %d %d\n", id, kind, __xray_unpatch_function(id));
}

ALWAYS void emits() {
    puts("emitting");
    __xray_customevent("hello", 5);
    __xray_typedevent(7, "world", 5);
    puts("emitted");
}
ALWAYS double scales(double value, int times) { return value * times; }

int main() {
    int last = __xray_max_function_id();
    SHOW(last);
    SHOW(id_of(leaf));
    SHOW(__xray_function_address(0));
    SHOW(__xray_function_address(last + 1));
    const char *one = "one", *two = "two";
    SHOW(__xray_register_event_type(one));
    SHOW(__xray_register_event_type(two));
    SHOW(__xray_register_event_type(one));
    __xray_init();

    SHOW(__xray_set_handler(plain));
    calls();
    SHOW(__xray_patch());
    calls();
    volatile double half = 0.5;
    SHOW(scales(half, 84));
    SHOW(__xray_set_handler_arg1(first));
    in_thread(calls);
    SHOW(__xray_set_customevent_handler(custom));
    SHOW(__xray_set_typedevent_handler(typed));
    emits();
    SHOW(__xray_unpatch_function(id_of(emits)));
    emits();
    SHOW(__xray_remove_handler());
    calls();
    SHOW(__xray_remove_handler_arg1());
    calls();

    SHOW(__xray_unpatch());
    SHOW(__xray_patch_function(id_of(emits)));
    emits();
    SHOW(__xray_remove_customevent_handler());
    SHOW(__xray_remove_typedevent_handler());
    SHOW(__xray_set_handler(plain));
    SHOW(__xray_patch_function(id_of(leaf)));
    emits();
    calls();

    SHOW(__xray_set_handler(once));
    SHOW(__xray_patch());
    calls();
    calls();
    SHOW(__xray_patch_function(0));
    SHOW(__xray_unpatch_function(last + 1));
}
