# The functions that clang's event sleds call. An idle sled jumps over its call, and the patcher
# redirects the call before it enables the sled, so these only have to let the program link.
        .section .text.fdr_event_stubs,"ax",@progbits
        .weak __xray_CustomEvent, __xray_TypedEvent
        .hidden __xray_CustomEvent, __xray_TypedEvent
        .type __xray_CustomEvent, @function
        .type __xray_TypedEvent, @function
__xray_CustomEvent:
        ret
        .size __xray_CustomEvent, 1
__xray_TypedEvent:
        ret
        .size __xray_TypedEvent, 1
