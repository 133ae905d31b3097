// The append, for x86-64. `append.rs` gives the operands in braces.
//
// An append is a restartable sequence (rseq): if the thread is preempted or takes a signal before the
// store of the buffer's length, the kernel sends it to the sequence's abort label and it starts over.
// So a signal handler's records never interleave with a half-written one, and nothing is locked.

// Points the kernel at a sequence's descriptor. Clobbers rax and \scratch.
.macro FDR_ARM descriptor, scratch
    mov \scratch, [rip + {globals} + {RSEQ_CS}]
    lea rax, [rip + \descriptor]
    mov fs:[\scratch], rax
.endm

// The same, for code that also runs without rseq. Clobbers the flags too.
.macro FDR_ARM_IF_POSSIBLE descriptor, scratch
    cmp qword ptr [rip + {globals} + {RSEQ_CS}], 0
    je .Lunarmed\@
    FDR_ARM \descriptor, \scratch
.Lunarmed\@:
.endm

// Jumps to \miss unless the thread's state at fs:[\thread] is whole and is this task's alone.
.macro FDR_CHECK_SEAL thread, miss
    cmp dword ptr fs:[\thread + {SEAL}], {SEALED}
    jne \miss
.endm

// Jumps to \miss if the thread's gate is closed. Each sequence looks at that itself, since the
// buffer is the parent's in a child that a signal handler has forked just before. Clobbers rax.
.macro FDR_CHECK_GATE thread, miss
    mov rax, fs:[\thread + {GATE}]
    cmp qword ptr [rax + {SWITCHES}], 0
    je \miss
.endm

.macro FDR_EACH_XMM store
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  .if \store
    movaps [rsp + 16 * \n], xmm\n
  .else
    movaps xmm\n, [rsp + 16 * \n]
  .endif
    .endr
.endm

// Calls the function in rax with the lower halves of the vector registers saved, or with all of them if \wide, in a
// frame that rbp keeps.
.macro FDR_CALL_SAVING wide
.if \wide
    sub rsp, 512
    and rsp, -32
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vmovaps [rsp + 32 * \n], ymm\n
.endr
    call rax
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vmovaps ymm\n, [rsp + 32 * \n]
.endr
.else
    sub rsp, 256
    and rsp, -16
    FDR_EACH_XMM 1
    call rax
    FDR_EACH_XMM 0
.endif
.endm

// Clears ZF if the upper halves of the vector registers may be in use. Clobbers rax, rcx and rdx.
.macro FDR_TEST_UPPER_HALVES
    mov eax, {UPPER_HALVES}
    cmp byte ptr [rip + {globals} + {TRACKS_USE}], 0
    je .Luntracked\@
    mov ecx, 1
    xgetbv
.Luntracked\@:
    test eax, {UPPER_HALVES}
.endm

// The descriptor of the sequence from \name\()_start to \name\()_end, and its abort label.
.macro FDR_SEQUENCE name, restart
    .long 0x53053053
\name\()_abort:
    jmp \restart
    .pushsection .data.rel.ro.fdr_rseq, "aw"
    .p2align 5
\name\()_descriptor:
    .quad 0, \name\()_start, \name\()_end - \name\()_start, \name\()_abort
    .popsection
.endm

.macro FDR_FUNCTION name
    .p2align 4
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro FDR_END name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro FDR_PUSH register
    push \register
    .cfi_adjust_cfa_offset 8
.endm

.macro FDR_POP register
    pop \register
    .cfi_adjust_cfa_offset -8
.endm

// Writes one call record and commits it, or jumps to \miss having committed nothing.
// In: rcx the buffer, edx the function id, rax the stack pointer.
.macro FDR_APPEND kind, miss
    sub rax, [rcx + {STACK_BASE}]
    cmp rax, {STACK_WINDOW}
    jae \miss
    shl eax, {ID_BITS} - 3
    add edx, eax
    mov eax, [rcx]
    cmp eax, [rcx + {LIMIT}]
    jae \miss
    mov [rcx + rax + 4], edx
.if \kind == {ENTRY}
    // The next lines of a large ring are in no cache, and `rdtsc` waits for them.
    prefetchw [rcx + rax + 512]
.endif
    rdtsc
    cmp edx, [rcx + {TIME_HIGH}]
    jne \miss
    mov edx, [rcx]
  .if \kind != {EXIT}
    and eax, -4
  .endif
  .if \kind != {ENTRY}
    or eax, \kind
  .endif
    mov [rcx + rdx], eax
    add edx, 8
    mov [rcx], edx
.endm

// The same, with a time that has been read: in rax, with the id in rdx. \above is how far the stack pointer is from
// the one to record. A parked clock's stamp is in no buffer's epoch.
.macro FDR_APPEND_STAMPED kind, above, miss, prefetches
    rol rax, 32
    cmp eax, [rcx + {TIME_HIGH}]
    jne \miss
    shr rax, 32
    shl rdx, 32
    lea rdx, [rdx + rax + \kind]
    lea rax, [rsp + \above]
    sub rax, [rcx + {STACK_BASE}]
    cmp rax, {STACK_WINDOW}
    jae \miss
    shl rax, 32 + {ID_BITS} - 3
    add rdx, rax
    mov eax, [rcx]
    cmp eax, [rcx + {LIMIT}]
    jae \miss
.if \prefetches
    prefetchw [rcx + rax + 512]
.endif
    mov [rcx + rax], rdx
    add eax, 8
    mov [rcx], eax
.endm

// The same by any clock. In: rcx the buffer, rdx the function id; rax CLOCK_MONOTONIC, or for another clock the gate.
.macro FDR_APPEND_BY clock, kind, above, miss
.if \clock == {TSC}
    lea rax, [rsp + \above]
    FDR_APPEND \kind, \miss
.else
.if \clock == {COARSE}
    mov rax, [rax + {CLOCK}]
    mov rax, [rax + {STAMP}]
.endif
    FDR_APPEND_STAMPED \kind, \above, \miss, (\clock=={MONOTONIC}&&\kind=={ENTRY})
.endif
.endm

// Out: rax CLOCK_MONOTONIC in quarter nanoseconds. It keeps every other register, at any alignment. \load and \place
// give the address of the pointer to the vDSO's function.
.macro FDR_READ_MONOTONIC load, place
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
.irp register, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push \register
.endr
    sub rsp, 16
    and rsp, -16
    mov edi, {CLOCK_MONOTONIC}
    mov rsi, rsp
    \load rax, [rip + \place]
    call [rax]
    imul rax, [rsp], 1000000000
    add rax, [rsp + 8]
    shl rax, 2
    lea rsp, [rbp - 64]
.irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx
    pop \register
.endr
    pop rbp
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
.endm

// Counts the entry of function \id, or jumps to \miss if a switch from outside wants attention.
// In: rax the counters.
.macro FDR_COUNT id, miss
    cmp dword ptr [rax], 0
    jne \miss
    inc qword ptr [rax + 8 * \id]
.endm

// ---------------------------------------------------------------------------------------------
// The thread's state. It needs no constructor and no destructor.

    .pushsection .tdata.fdr_thread, "awT", @progbits
    .p2align 6
    .globl fdr_thread
    .hidden fdr_thread
    .type fdr_thread, @tls_object
fdr_thread:
    .quad {closed_gate}, 0, {full_buffer}, {SEALED}
    .zero {TLS_LEN} - 32
    .size fdr_thread, {TLS_LEN}
    .popsection

    .pushsection .text.fdr_append, "ax", @progbits

// Asks the loader where that state is. C convention, at any alignment; it keeps the general registers.
// Out: rax its offset from the thread pointer; rdx the loader's descriptor, or in an executable rax again.
// An initial-exec reference would make the loader refuse a library that finds no room in static TLS.
FDR_FUNCTION fdr_locate_thread
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    and rsp, -16
    lea rax, [rip + fdr_thread@TLSDESC]
    mov rdx, rax
    call [rax + fdr_thread@TLSCALL]
    leave
    .cfi_def_cfa rsp, 8
    ret
FDR_END fdr_locate_thread

// The same, keeping the vector registers, which the loader's first call in a thread does not.
// Out: rcx the offset. Clobbers rax, rdx and the flags.
FDR_FUNCTION fdr_find_thread
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    cmp byte ptr [rip + {globals} + {SAVES_WIDE}], 0
    jne 3f
    FDR_TEST_UPPER_HALVES
    lea rax, [rip + fdr_locate_thread]
    jz 1f
    call fdr_call_preserving
    call fdr_locate_thread
    jmp 2f
3:  lea rax, [rip + fdr_locate_thread]
    FDR_CALL_SAVING 1
    jmp 2f
1:  FDR_CALL_SAVING 0
2:  mov rcx, rax
    leave
    .cfi_def_cfa rsp, 8
    ret
FDR_END fdr_find_thread

// ---------------------------------------------------------------------------------------------
// Hooks, for macro functions. In: esi the site word. They clobber rax, rcx, rdx and the flags.

.macro FDR_HOOK name, kind, limits, clock
.p2align 6
FDR_FUNCTION \name
    mov rcx, [rip + {globals} + {THREAD}]
.L\name\()_found:
    FDR_CHECK_SEAL rcx, .L\name\()_uncounted
  .if \kind == {ENTRY}
    mov rax, fs:[rcx + {GATE}]
    cmp esi, [rax + \limits + 4 * \clock]
    jae .L\name\()_uncounted
    mov rax, fs:[rcx + {COUNTERS}]
    FDR_COUNT rsi, .L\name\()_uncounted
  .endif
.if \clock == {MONOTONIC}
    call fdr_read_monotonic
    mov [rsp - 8], rax
.endif
    FDR_ARM_IF_POSSIBLE .L\name\()_descriptor, rdx
.L\name\()_start:
    mov rax, fs:[rcx + {GATE}]
    cmp esi, [rax + \limits + 4 * \clock]
    jae .L\name\()_missed
    mov rcx, fs:[rcx + {BUFFER}]
    mov edx, esi
.if \clock == {MONOTONIC}
    mov rax, [rsp - 8]
.endif
    FDR_APPEND_BY \clock, \kind, 8, .L\name\()_missed
.L\name\()_end:
    ret
    FDR_SEQUENCE .L\name, .L\name\()_missed
.L\name\()_missed:
    mov rcx, [rip + {globals} + {THREAD}]
    test rcx, rcx
    jnz 1f
    call fdr_find_thread
1:  mov eax, \kind + {COUNTED}
    jmp 2f
.L\name\()_uncounted:
    mov eax, \kind
2:  lea rdx, [rsp + 8]
    jmp .Lgeneral_found
FDR_END \name
.endm

FDR_HOOK fdr_entry_hook, {ENTRY}, {ENTRY_LIMITS}, {TSC}
FDR_HOOK fdr_exit_hook, {EXIT}, {EXIT_LIMITS}, {TSC}
FDR_HOOK fdr_coarse_entry_hook, {ENTRY}, {ENTRY_LIMITS}, {COARSE}
FDR_HOOK fdr_coarse_exit_hook, {EXIT}, {EXIT_LIMITS}, {COARSE}
FDR_HOOK fdr_monotonic_entry_hook, {ENTRY}, {ENTRY_LIMITS}, {MONOTONIC}
FDR_HOOK fdr_monotonic_exit_hook, {EXIT}, {EXIT_LIMITS}, {MONOTONIC}

FDR_FUNCTION fdr_count_hook
    mov rcx, [rip + {globals} + {THREAD}]
    FDR_CHECK_SEAL rcx, .Lfdr_entry_hook_found
    mov rax, fs:[rcx + {GATE}]
    cmp esi, [rax + {COUNT_LIMIT}]
    jae .Lfdr_entry_hook_found
    mov rax, fs:[rcx + {COUNTERS}]
    FDR_COUNT rsi, .Lfdr_entry_hook_found
    ret
FDR_END fdr_count_hook

// For a library whose TLS is not static, so that each thread has its state at another offset.
.irp name, entry, exit
FDR_FUNCTION fdr_dynamic_\name\()_hook
    call fdr_find_thread
    jmp .Lfdr_\name\()_hook_found
FDR_END fdr_dynamic_\name\()_hook
.endr

// ---------------------------------------------------------------------------------------------
// The general path: all that is too rare for a hook or a trampoline and too common for Rust, whose
// callers must save the vector registers.
// In: eax the kind, plus COUNTED; esi the site word; rdx the stack pointer; rdi the first argument.
// Clobbers rax, rcx, rdx and the flags.

FDR_FUNCTION fdr_general
    mov rcx, [rip + {globals} + {THREAD}]
    cmp esi, {HANDLED}
    jae fdr_call_handler
.Lgeneral_found:
    FDR_PUSH rdi
    FDR_PUSH r8
    FDR_PUSH r9
    FDR_PUSH r10
    mov r10d, eax
    mov r9, rdx
    mov r8, rcx
    FDR_CHECK_SEAL r8, .Lgeneral_rust
    mov rax, fs:[r8 + {GATE}]
    mov rcx, [rax + {SWITCHES}]
    test rcx, rcx
    jz .Lgeneral_rust
    mov ecx, [rcx]
    cmp ecx, [rip + {switches_seen}]
    jne .Lgeneral_rust
    cmp esi, [rax + {ID_LIMIT}]
    jae .Lgeneral_flagged
    test r10b, 3 + {COUNTED}
    jnz .Lgeneral_counted
    mov rax, fs:[r8 + {COUNTERS}]
    or r10d, {COUNTED}
    test byte ptr fs:[r8 + {FLAGS}], {SHARED_COUNTERS}
    jnz .Lgeneral_shared
    FDR_COUNT rsi, .Lgeneral_attention
.Lgeneral_counted:
    test byte ptr fs:[r8 + {FLAGS}], {COUNT_ONLY} + {SLOW_CLOCK} + {COARSE_CLOCK} + {NO_RSEQ}
    jnz .Lgeneral_unusual

.Lgeneral_retry:
    FDR_ARM_IF_POSSIBLE .Lgeneral_descriptor, rdx
.Lgeneral_start:
    FDR_CHECK_GATE r8, .Lgeneral_full
    mov rcx, fs:[r8 + {BUFFER}]
    mov eax, [rcx]
    cmp eax, [rcx + {LIMIT}]
    jae .Lgeneral_full
    mov rdi, r9
    sub rdi, [rcx + {STACK_BASE}]
    cmp rdi, {STACK_WINDOW}
    jae .Lgeneral_stack
    shl edi, {ID_BITS} - 3
    add edi, esi
    mov [rcx + rax + 4], edi
    rdtsc
    cmp edx, [rcx + {TIME_HIGH}]
    jne .Lgeneral_time
    and eax, -4
    mov edx, [rcx]
    test r10b, 3
    jz 1f
    // Is the last record this function's entry, and recent enough to take back?
    cmp edx, fs:[r8 + {PAYLOAD_END}]
    jbe 1f
    mov edi, [rcx + rdx - 4]
    xor edi, esi
    shl edi, 32 - {ID_BITS}
    jnz 1f
    mov edi, eax
    sub edi, [rcx + rdx - 8]
    test dil, 3
    jnz 1f
    cmp edi, fs:[r8 + {MIN_TICKS}]
    jae 1f
    sub edx, 8
    or r10d, 16
    jmp 2f
1:  and r10d, -17
    mov edi, r10d
    and edi, 3
    or eax, edi
    mov [rcx + rdx], eax
    add edx, 8
2:  mov [rcx], edx
.Lgeneral_end:
    test r10b, 16
    jz .Lgeneral_release
    mov rax, fs:[r8 + {COUNTERS}]
    lock add qword ptr [rax - 8], 2
.Lgeneral_release:
    mov qword ptr fs:[r8 + {BUSY}], 0
.Lgeneral_done:
    FDR_POP r10
    FDR_POP r9
    FDR_POP r8
    FDR_POP rdi
    ret
    .cfi_def_cfa_offset 40
    FDR_SEQUENCE .Lgeneral, .Lgeneral_retry

.Lgeneral_stack:
    mov rdi, r9
    call .Lrebase_stack
    jmp .Lgeneral_retry
.Lgeneral_time:
    mov edi, edx
    call .Lrebase_time
    jmp .Lgeneral_retry
.Lgeneral_shared:
    lock inc qword ptr [rax + 8 * rsi]
    jmp .Lgeneral_counted
.Lgeneral_unusual:
    test byte ptr fs:[r8 + {FLAGS}], {COUNT_ONLY}
    jnz .Lgeneral_done
    test byte ptr fs:[r8 + {FLAGS}], {SLOW_CLOCK} + {COARSE_CLOCK}
    jnz .Lgeneral_stamped
    // Without rseq, a mark tells a signal handler that it has interrupted an append.
    cmp qword ptr fs:[r8 + {BUSY}], 0
    jne .Lgeneral_rust
    mov fs:[r8 + {BUSY}], rsp
    jmp .Lgeneral_retry
// Any other clock than the TSC is read before the sequence, which can call nothing.
.Lgeneral_stamped:
    test byte ptr fs:[r8 + {FLAGS}], {NO_RSEQ}
    jnz .Lgeneral_rust
    cmp dword ptr fs:[r8 + {MIN_TICKS}], 0
    jne .Lgeneral_rust
    xor ecx, ecx
    test byte ptr fs:[r8 + {FLAGS}], {COARSE_CLOCK}
    jz 1f
    // A fork wipes the gate, and the period with the clock.
    mov rax, fs:[r8 + {GATE}]
    mov rdi, [rax + {CLOCK}]
    mov rcx, [rax + {PERIOD}]
    test rcx, rcx
    jz .Lgeneral_rust
    mov rax, [rdi + {STAMP}]
    cmp rax, {PARKED}
    jne 4f
1:  test byte ptr fs:[r8 + {FLAGS}], {SLOW_CLOCK}
    jnz 2f
    rdtsc
    shl rdx, 32
    or rax, rdx
    jmp 3f
2:  cmp qword ptr [rip + {globals} + {VDSO_CLOCK}], 0
    je .Lgeneral_rust
    call fdr_read_monotonic
3:  jrcxz 4f
    // As `ClockCells::stamp_at` does.
    xor edx, edx
    div rcx
    mul rcx
    cmp rax, [rdi + {CUT}]
    cmovb rax, [rdi + {CUT}]
4:  mov rdi, rax
    FDR_ARM .Lstamped_descriptor, rdx
.Lstamped_start:
    FDR_CHECK_GATE r8, .Lgeneral_full
    mov rcx, fs:[r8 + {BUFFER}]
    mov eax, [rcx]
    cmp eax, [rcx + {LIMIT}]
    jae .Lgeneral_full
    mov rdx, r9
    sub rdx, [rcx + {STACK_BASE}]
    cmp rdx, {STACK_WINDOW}
    jae .Lstamped_stack
    shl edx, {ID_BITS} - 3
    add edx, esi
    mov [rcx + rax + 4], edx
    mov edx, r10d
    and edx, 3
    or edx, edi
    mov [rcx + rax], edx
    shr rdi, 32
    cmp edi, [rcx + {TIME_HIGH}]
    jne .Lstamped_time
    add eax, 8
    mov [rcx], eax
.Lstamped_end:
    jmp .Lgeneral_done
    FDR_SEQUENCE .Lstamped, .Lgeneral_stamped
.Lstamped_stack:
    mov rdi, r9
    call .Lrebase_stack
    jmp .Lgeneral_stamped
.Lstamped_time:
    call .Lrebase_time
    jmp .Lgeneral_stamped
.Lgeneral_flagged:
    test esi, {PAUSED}
    jz .Lgeneral_watched
    dec dword ptr fs:[r8 + {COUNTDOWN}]
    jns .Lgeneral_done
    jmp .Lgeneral_rust
// A function with a trigger: see `Timer`. If its call is in time, the event goes on as a plain one.
.Lgeneral_watched:
    mov ecx, esi
    and ecx, ~{ID_MASK}
    jz .Lgeneral_rust
    // A signal handler's watched call must not come between the stores.
    test byte ptr fs:[r8 + {FLAGS}], {NO_RSEQ}
    jnz .Lgeneral_rust
    FDR_ARM_IF_POSSIBLE .Ltimer_descriptor, rdx
.Ltimer_start:
    mov rax, fs:[r8 + {GATE}]
    cmp ecx, [rax + {TIMER_TRIGGER}]
    jne .Lgeneral_rust
    mov rdi, rax
    mov rcx, [rdi + {TIMER_CALL}]
    rdtsc
    shl rdx, 32
    or rax, rdx
    mov rdx, [rcx + {CALL_START}]
    test r10b, 3
    jnz 1f
    test rdx, rdx
    jnz .Lgeneral_rust
    mov edx, [rdi + {TIMER_PATIENCE}]
    mov [rcx + {CALL_PATIENCE}], edx
    mov [rcx + {CALL_FUNCTION}], esi
    mov [rcx + {CALL_STACK}], r9
    mov dx, [r9]
    mov [rcx + {CALL_STACK} + 6], dx
    jmp 2f
1:  cmp esi, [rcx + {CALL_FUNCTION}]
    jne .Lgeneral_rust
    cmp r9d, [rcx + {CALL_STACK}]
    jne .Lgeneral_rust
    sub rax, rdx
    cmp rax, [rdi + {TIMER_LIMIT}]
    jae .Lgeneral_rust
    xor eax, eax
2:  mov [rcx + {CALL_START}], rax
.Ltimer_end:
    FDR_PUSH rsi
    and esi, {ID_MASK}
    mov eax, r10d
    mov rdx, r9
    mov rcx, r8
    call .Lgeneral_found
    FDR_POP rsi
    jmp .Lgeneral_done
    FDR_SEQUENCE .Ltimer, .Lgeneral_rust
.Lgeneral_attention:
    xor r10d, {COUNTED}
    jmp .Lgeneral_rust
.Lgeneral_full:
    mov qword ptr fs:[r8 + {BUSY}], 0
.Lgeneral_rust:
    mov edi, r10d
    and edi, 3 + {COUNTED}
    mov rdx, r9
    // `Registers` knows the order in which they lie here.
    mov rcx, rsp
    call fdr_call_slow
    jmp .Lgeneral_done
FDR_END fdr_general

// Writes a Stack or Timestamp record, if there is room, and makes it the buffer's base.
// The base is invalid until the record is committed, so a restart at most repeats the record.
// In: rdi; r8 the offset of the thread's state. Clobbers rax, rcx, rdx, rdi and the flags.
.macro FDR_REBASE name, header, shift, size, field, register
    FDR_ARM_IF_POSSIBLE .L\name\()_descriptor, rdx
.L\name\()_start:
    FDR_CHECK_GATE r8, .L\name\()_end
    mov rcx, fs:[r8 + {BUFFER}]
    mov edx, [rcx]
    cmp edx, [rcx + {LIMIT}]
    jae .L\name\()_end
    mov \size ptr [rcx + \field], -1 << 31
    mov rax, rdi
    shl rax, \shift
    or rax, \header
    mov [rcx + rdx], rax
    movabs rax, 8 << 32 | 8
    add rax, [rcx]
    mov [rcx], rax
    mov [rcx + \field], \register
.L\name\()_end:
    ret
    FDR_SEQUENCE .L\name, .L\name\()_end
.endm

// From Rust, that offset comes in rsi.
FDR_FUNCTION fdr_rebase_stack
    mov r8, rsi
.Lrebase_stack:
    sub rdi, {STACK_WINDOW} / 2
    and rdi, -1 << {STACK_BASE_SHIFT}
    FDR_REBASE stack, {STACK_WORD}, ({VALUE_SHIFT}-{STACK_BASE_SHIFT}), qword, {STACK_BASE}, rdi
FDR_END fdr_rebase_stack

FDR_FUNCTION fdr_rebase_time
    mov r8, rsi
.Lrebase_time:
    FDR_REBASE time, {TIMESTAMP_WORD}, {VALUE_SHIFT}, dword, {TIME_HIGH}, edi
FDR_END fdr_rebase_time

FDR_FUNCTION fdr_read_monotonic
    FDR_READ_MONOTONIC lea, ({globals}+{VDSO_CLOCK})
FDR_END fdr_read_monotonic

// Appends bytes that Rust has prepared, unless the thread's buffer has changed since. C convention.
// In: rdi a `Pending`, rsi the offset of the thread's state. Out: eax, 1 if committed.
FDR_FUNCTION fdr_commit
    mov r8, rdi
    FDR_ARM_IF_POSSIBLE .Lcommit_descriptor, rdx
.Lcommit_start:
    FDR_CHECK_GATE rsi, .Lcommit_failed
    mov r9, fs:[rsi + {BUFFER}]
    cmp r9, [r8]
    jne .Lcommit_failed
    mov rax, [r9]
    cmp rax, [r8 + 8]
    jne .Lcommit_failed
    mov edi, eax
    add rdi, r9
    mov rsi, [r8 + 24]
    mov rcx, [r8 + 32]
1:  sub rcx, 8
    jb 2f
    mov rax, [rsi]
    mov [rdi], rax
    add rsi, 8
    add rdi, 8
    jmp 1b
2:  mov rsi, [r8 + 40]
    mov rcx, [r8 + 48]
3:  cmp rcx, 8
    jb 4f
    mov rax, [rsi]
    mov [rdi], rax
    add rsi, 8
    add rdi, 8
    sub rcx, 8
    jmp 3b
4:  jrcxz 6f
    mov qword ptr [rdi], 0
5:  mov al, [rsi + rcx - 1]
    mov [rdi + rcx - 1], al
    dec ecx
    jnz 5b
6:  mov rax, [r8 + 16]
    mov [r9], rax
.Lcommit_end:
    mov eax, 1
    ret
    FDR_SEQUENCE .Lcommit, .Lcommit_failed
.Lcommit_failed:
    xor eax, eax
    ret
FDR_END fdr_commit

// Calls the slow path with rdi, rsi, rdx and rcx. In: r8 the offset of the thread's state. Clobbers as below.
//
// `xsave` and `xrstor` can take as long as twenty records. So while the upper halves of the vector
// registers are unused, which is nearly always, this saves only the lower halves, and marks the
// thread so that `with_vectors_saved` does the rest before anything that may call a library.
// Where saving the upper halves too costs less than asking whether they are in use, it does that.
FDR_FUNCTION fdr_call_slow
    FDR_CHECK_SEAL r8, 1f
    cmp byte ptr [rip + {globals} + {SAVES_WIDE}], 1
    je 1f
    FDR_PUSH rcx
    FDR_PUSH rdx
    FDR_TEST_UPPER_HALVES
    FDR_POP rdx
    FDR_POP rcx
1:  mov rax, [rip + {globals} + {SLOW_PATH}]
    jnz fdr_call_preserving
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, rdi, rsi, r8, r9, r10, r11
    push \register
    .endr
    push qword ptr fs:[r8 + {VECTORS_UNSAVED}]
    mov qword ptr fs:[r8 + {VECTORS_UNSAVED}], 1
    cmp byte ptr [rip + {globals} + {SAVES_WIDE}], 0
    je 2f
    FDR_CALL_SAVING 1
    jmp 3f
2:  FDR_CALL_SAVING 0
3:  lea rsp, [rbp - 56]
    .irp register, rax, r11, r10, r9, r8, rsi, rdi
    pop \register
    .endr
    mov fs:[r8 + {VECTORS_UNSAVED}], rax
    pop rbp
    .cfi_def_cfa rsp, 8
    ret
FDR_END fdr_call_slow

// Serves a word that is only for the program's own handler, by calling that with XRay's id and action. It is entered
// as the general path is, with rcx the offset of the thread's state, and hands anything unusual back to that.
FDR_FUNCTION fdr_call_handler
    FDR_CHECK_SEAL rcx, .Lgeneral_found
    cmp byte ptr fs:[rcx + {IS_INSIDE}], 0
    jne .Lgeneral_found
    test esi, {ARGUMENT}
    jnz .Lgeneral_found
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
.irp register, rdi, rsi, r8, r9, r10, r11
    push \register
.endr
    and esi, {ID_MASK}
    lea edi, [rsi + 1]
    and eax, 3
    lea ecx, [rax + rax]
    mov esi, {ACTIONS}
    shr esi, cl
    and esi, 3
    mov r8, [rip + {globals} + {HANDLER}]
    mov r8, [r8]
    cmp r8, {LEAST_HANDLER}
    jb 3f
    cmp byte ptr [rip + {globals} + {SAVES_WIDE}], 0
    je 1f
    mov rax, r8
    FDR_CALL_SAVING 1
    jmp 3f
1:  FDR_TEST_UPPER_HALVES
    mov rax, r8
    jnz 2f
    FDR_CALL_SAVING 0
    // The upper halves were zeros, and the handler may have used them.
    cmp byte ptr [rip + {globals} + {HAS_AVX}], 0
    je 3f
    vzeroupper
    jmp 3f
2:  call fdr_call_preserving
3:  lea rsp, [rbp - 48]
.irp register, r11, r10, r9, r8, rsi, rdi
    pop \register
.endr
    pop rbp
    .cfi_def_cfa rsp, 8
    ret
FDR_END fdr_call_handler

// Calls the C function in rax with rdi, rsi, rdx and rcx, on an aligned stack.
// Clobbers rax, rcx, rdx and the flags. Vectors keep their full width; nothing here touches the x87.
FDR_FUNCTION fdr_call_preserving
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, rdi, rsi, r8, r9, r10, r11, rax, rdx
    push \register
    .endr
    sub rsp, [rip + {globals} + {SAVE_SIZE}]
    and rsp, -64
    xor edx, edx
    .irp at, 512, 520, 528, 536, 544, 552, 560, 568
    mov [rsp + \at], rdx
    .endr
    mov eax, {SAVE_MASK}
    cmp byte ptr [rip + {globals} + {SAVE_KIND}], 1
    jb 1f
    je 2f
    xsavec64 [rsp]
    jmp 3f
1:  fxsave64 [rsp]
    jmp 3f
2:  xsave64 [rsp]
3:  mov rdx, [rbp - 64]
    call [rbp - 56]
    cmp byte ptr [rip + {globals} + {SAVE_KIND}], 1
    jb 4f
    xor edx, edx
    mov eax, {SAVE_MASK}
    xrstor64 [rsp]
    jmp 5f
4:  fxrstor64 [rsp]
5:  lea rsp, [rbp - 48]
    .irp register, r11, r10, r9, r8, rsi, rdi
    pop \register
    .endr
    pop rbp
    .cfi_def_cfa rsp, 8
    ret
FDR_END fdr_call_preserving

    .popsection

// ---------------------------------------------------------------------------------------------
// Trampolines, for sleds. This is a template: it is copied to within reach of the sleds, and each
// PLACEHOLDER is replaced by an offset from the thread pointer. A sled calls with its site word nine
// bytes before the return address. Every register is kept; the flags only where it says so.
// The template lies among the code, though it never runs there, so that it has unwind tables.

.macro FDR_SITE_WORD register, register32, pushed
    mov \register, [rsp + \pushed]
    mov \register32, [\register - 9]
.endm

// Begins a trampoline's sequence, and leaves the gate in \scratch.
.macro FDR_ARM_AND_PASS name, limits, clock, scratch
    lea \scratch, [rip + .L\name\()_descriptor]
    mov fs:[{PLACEHOLDER} + {RSEQ_FIELD}], \scratch
.L\name\()_start:
    mov \scratch, fs:[{PLACEHOLDER} + {GATE}]
    cmp edx, [\scratch + \limits + 4 * \clock]
    jae .L\name\()_counted
.endm

// \lowered is how far a stub has moved the stack pointer before its call.
.macro FDR_TRAMPOLINE name, kind, limits, lowered, clock
    .p2align 6
.L\name:
    .cfi_def_cfa_offset 8
    FDR_PUSH rax
    FDR_PUSH rcx
    FDR_PUSH rdx
    FDR_CHECK_SEAL {PLACEHOLDER}, .L\name\()_uncounted
    FDR_SITE_WORD rdx, edx, 24
  .if \kind == {ENTRY}
    mov rax, fs:[{PLACEHOLDER} + {GATE}]
    cmp edx, [rax + \limits + 4 * \clock]
    jae .L\name\()_uncounted
    mov rax, fs:[{PLACEHOLDER} + {COUNTERS}]
    FDR_COUNT rdx, .L\name\()_uncounted
  .endif
.if \clock == {MONOTONIC}
    call .Lsled_read_monotonic
    FDR_ARM_AND_PASS \name, \limits, \clock, rcx
.else
    FDR_ARM_AND_PASS \name, \limits, \clock, rax
.endif
    mov rcx, fs:[{PLACEHOLDER} + {BUFFER}]
    FDR_APPEND_BY \clock, \kind, (32+\lowered), .L\name\()_counted
.L\name\()_end:
    FDR_POP rdx
    FDR_POP rcx
    FDR_POP rax
    ret
.L\name\()_uncounted:
    .cfi_def_cfa_offset 32
    mov eax, \kind
    jmp 1f
    .long 0x53053053
.L\name\()_counted:
    mov eax, \kind + {COUNTED}
1:  lea rdx, [rsp + 32 + \lowered]
    jmp .Lsled_general
.endm

// For a stub that has stepped over the red zone.
.macro FDR_KEEPING_FLAGS name, kind
.L\name:
    pushfq
    .cfi_adjust_cfa_offset 8
    .irp register, rax, rcx, rdx, rsi
    FDR_PUSH \register
    .endr
    FDR_SITE_WORD rsi, esi, 40
    lea rdx, [rsp + 48 + {RED_ZONE}]
    mov eax, \kind
    call [rip + .Lsled_general_address]
    .irp register, rsi, rdx, rcx, rax
    FDR_POP \register
    .endr
    popfq
    .cfi_adjust_cfa_offset -8
    ret
.endm

.macro FDR_TEMPLATE_DESCRIPTOR name
.L\name\()_descriptor:
    .quad 0, .L\name\()_start - fdr_template, .L\name\()_end - .L\name\()_start, .L\name\()_counted - fdr_template
.endm

    .pushsection .text.fdr_template, "ax", @progbits
    .p2align 6
    .globl fdr_template
    .hidden fdr_template
fdr_template:
    // A `Template`.
.irp clock, {TSC}, {COARSE}, {MONOTONIC}
    FDR_TEMPLATE_DESCRIPTOR sled_entry\clock
    FDR_TEMPLATE_DESCRIPTOR sled_exit\clock
    FDR_TEMPLATE_DESCRIPTOR sled_tail\clock
    FDR_TEMPLATE_DESCRIPTOR stub_entry\clock
    FDR_TEMPLATE_DESCRIPTOR stub_tail\clock
.endr
.Lsled_general_address:
    .quad 0
.Lsled_vdso_clock:
    .quad 0
    .quad .Ltemplate_end - fdr_template
    .quad .Lsled_count - fdr_template
.irp clock, {TSC}, {COARSE}, {MONOTONIC}
    .quad .Lsled_entry\clock - fdr_template, .Lsled_exit\clock - fdr_template, .Lsled_tail\clock - fdr_template
    .quad .Lstub_entry\clock - fdr_template, .Lstub_entry_flags - fdr_template
    .quad .Lstub_tail\clock - fdr_template, .Lstub_tail_flags - fdr_template
.endr

    .cfi_startproc
.irp clock, {TSC}, {COARSE}, {MONOTONIC}
    FDR_TRAMPOLINE sled_entry\clock, {ENTRY}, {ENTRY_LIMITS}, 0, \clock
    FDR_TRAMPOLINE sled_exit\clock, {EXIT}, {EXIT_LIMITS}, 0, \clock
    FDR_TRAMPOLINE sled_tail\clock, {TAIL}, {EXIT_LIMITS}, 0, \clock
    FDR_TRAMPOLINE stub_entry\clock, {ENTRY}, {ENTRY_LIMITS}, {RED_ZONE}, \clock
    FDR_TRAMPOLINE stub_tail\clock, {TAIL}, {EXIT_LIMITS}, 8, \clock
.endr

.Lsled_general:
    FDR_PUSH rsi
    FDR_SITE_WORD rsi, esi, 32
    call [rip + .Lsled_general_address]
    FDR_POP rsi
    FDR_POP rdx
    FDR_POP rcx
    FDR_POP rax
    ret

    .p2align 6
.Lsled_count:
    FDR_PUSH rax
    FDR_PUSH rdx
    FDR_CHECK_SEAL {PLACEHOLDER}, 1f
    mov rax, fs:[{PLACEHOLDER} + {GATE}]
    FDR_SITE_WORD rdx, edx, 16
    cmp edx, [rax + {COUNT_LIMIT}]
    jae 1f
    mov rax, fs:[{PLACEHOLDER} + {COUNTERS}]
    FDR_COUNT rdx, 1f
    FDR_POP rdx
    FDR_POP rax
    ret
    .cfi_def_cfa_offset 24
1:  FDR_POP rdx
    FDR_POP rax
    jmp .Lsled_entry{TSC}

.Lsled_read_monotonic:
    .cfi_def_cfa_offset 8
    FDR_READ_MONOTONIC mov, .Lsled_vdso_clock

    FDR_KEEPING_FLAGS stub_entry_flags, {ENTRY}
    FDR_KEEPING_FLAGS stub_tail_flags, {TAIL}
    .cfi_endproc
.Ltemplate_end:
    .popsection
