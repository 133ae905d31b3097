//! Where `fdr attach` sends a thread whose write it has cut short.

/// Writes the rest, and returns from the program's call with the sum, as `fdr_core::attach::Finishing` says.
/// It changes only the registers that a system call does, and no flag.
#[unsafe(naked)]
#[unsafe(export_name = "fdr_finish_write_v1")]
unsafe extern "C" fn finish_write() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        // The frame is at the address in [rsp + 32], and the return address is in [rsp + 24].
        ".cfi_escape 0x0f, 3, 0x77, 32, 0x06",
        ".cfi_escape 0x10, 16, 2, 0x77, 24",
        "syscall",
        // After an error the top byte is set, and only the earlier bytes count.
        "mov rcx, rax",
        "bswap rcx",
        "movzx ecx, cl",
        "jrcxz 2f",
        "mov eax, 0",
        "2: mov rcx, [rsp]",
        "lea rax, [rax + rcx]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]",
        "mov rsp, [rsp + 32]",
        ".cfi_def_cfa rsp, 0",
        ".cfi_register rip, rcx",
        "jmp rcx",
        ".cfi_endproc",
    )
}
