/* Functions with sleds in assembly, of shapes that compilers emit only now and then. */
__asm__(
    ".macro sled function, kind, bytes:vararg\n"
    "  .p2align 1\n"
    "1: .byte \\bytes, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0\n"
    "  .pushsection xray_instr_map, \"ao\", @progbits, \\function\n"
    "  .quad 1b - .\n  .quad \\function - .\n  .byte \\kind, 0, 2\n  .zero 13\n"
    "  .popsection\n"
    ".endm\n"
    ".macro begin function\n"
    "  .pushsection .text.\\function, \"ax\", @progbits\n"
    "  .p2align 4\n  .type \\function, @function\n\\function:\n  .cfi_startproc\n"
    ".L\\function:\n  sled \\function, 0, 0xeb, 0x09\n"
    ".endm\n"
    ".macro return function\n  sled \\function, 1, 0xc3, 0x2e\n.endm\n"
    ".macro tail function\n  sled \\function, 2, 0xeb, 0x09\n.endm\n"
    ".macro end function\n  .cfi_endproc\n  .size \\function, . - \\function\n  .popsection\n.endm\n"

    /* Gives the carry flag of its caller. */
    "begin carry\n  setc %al\n  movzbl %al, %eax\n  return carry\nend carry\n"
    ".pushsection .text\nis_below:\n  .cfi_startproc\n  cmp %rsi, %rdi\n  jmp carry\n  .cfi_endproc\n.popsection\n"

    /* Counts its first argument down to 0, and gives the last value before that, from the red zone. */
    "begin loops\n  test %rdi, %rdi\n  jz 2f\n  mov %rdi, -8(%rsp)\n  dec %rdi\n  jmp .Lloops\n"
    "2:mov -8(%rsp), %rax\n  return loops\nend loops\n"

    /* Calls `work` with an odd argument. Gives an even one back, from the red zone. */
    "begin if_odd\n  mov %rdi, -8(%rsp)\n  test $1, %dil\n  tail if_odd\n  jnz work\n"
    "  jnz .\n  mov -8(%rsp), %rax\n  return if_odd\nend if_odd\n"

    /* Calls `work` through the word that a call would overwrite. */
    "begin through_frame\n  lea work(%rip), %rax\n  mov %rax, -8(%rsp)\n  lea -24(%rsp), %r11\n"
    "  tail through_frame\n  jmp *16(%r11)\nend through_frame\n"

    /* The same as `loops`, by a jump table. */
    "begin by_table\n  lea 3f(%rip), %rcx\n  xor %eax, %eax\n  dec %rdi\n  setz %al\n"
    "  movslq (%rcx,%rax,4), %rax\n  add %rcx, %rax\n  jmp *%rax\n2:mov $1, %eax\n  return by_table\n"
    "  .pushsection .rodata\n3:.long .Lby_table - 3b, 2b - 3b\n  .popsection\nend by_table\n"

    /* Gives its argument, from the red zone and after the tail sled. */
    "begin reads_later\n  mov %rdi, -8(%rsp)\n  tail reads_later\n  mov -8(%rsp), %rax\n  ret\nend reads_later\n");

long is_below(long, long), loops(long), if_odd(long), through_frame(long), by_table(long), reads_later(long);

/* Calls each once, and so `work` once, or twice if `x` is odd. */
INLINE void check_by_hand(long x) {
  CHECK(is_below(x & 3, 2) == ((x & 3) < 2) && loops(3) == 1 && if_odd(x) == x + (x & 1));
  CHECK(through_frame(x) == x + 1 && by_table(3) == 1 && reads_later(x) == x);
}
