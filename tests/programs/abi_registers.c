// Every general register and xmm0-15 survive each kind of sled, and the flags survive a tail sled,
// where code that reads them follows. The sleds are written out, so that nothing else is between.
// expect: returns=50000 jumps=100000
// stdout: wrong=0
// status: 0
#include "keep.h"
#include <string.h>

enum { ARITHMETIC_FLAGS = 0x8d5 };
struct state { unsigned long general[15], vectors[32], flags; } given, seen;
void returns(void), jumps(void), call_with_given(void (*)(void));

__asm__(
    ".macro sled function, kind, bytes:vararg\n"
    "  .p2align 1\n"
    "1: .byte \\bytes, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0\n"
    "  .pushsection xray_instr_map, \"ao\", @progbits, returns\n"
    "  .quad 1b - .\n  .quad \\function - .\n  .byte \\kind, 0, 2\n  .zero 13\n"
    "  .popsection\n"
    ".endm\n"
    ".macro registers access\n"
    "  .set .Lat, 0\n"
    "  .irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
    "    \\access mov, \\r\n    .set .Lat, .Lat + 8\n"
    "  .endr\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    \\access movups, xmm\\n\n    .set .Lat, .Lat + 16\n"
    "  .endr\n"
    ".endm\n"
    ".macro load move, r\n  \\move given + .Lat(%rip), %\\r\n.endm\n"
    ".macro store move, r\n  \\move %\\r, seen + .Lat(%rip)\n.endm\n"

    ".pushsection .text.by_hand, \"ax\", @progbits\n"
    ".type returns, @function\n"
    "returns:\n"
    "  sled returns, 0, 0xeb, 0x09\n"
    "  sled returns, 1, 0xc3, 0x2e\n"
    ".size returns, . - returns\n"
    ".type jumps, @function\n"
    "jumps:\n"
    "  sled jumps, 0, 0xeb, 0x09\n"
    "  pushq given + 376(%rip)\n  popfq\n"
    "  sled jumps, 2, 0xeb, 0x09\n"
    "  pushfq\n  popq seen + 376(%rip)\n  ret\n"
    ".size jumps, . - jumps\n"
    "call_with_given:\n"
    "  .irp r, rbx, rbp, r12, r13, r14, r15, rdi\n  push %\\r\n  .endr\n"
    "  registers load\n  call *(%rsp)\n  registers store\n"
    "  .irp r, rdi, r15, r14, r13, r12, rbp, rbx\n  pop %\\r\n  .endr\n"
    "  ret\n"
    ".popsection\n");

// Shifts which sled meets the end of a buffer.
STEP(other)

int main(void) {
    long wrong = 0;
    unsigned long noise = 1;
    for (int i = 0; i < 3 * MANY; i++) {
        for (int r = 0; r < 15; r++) given.general[r] = noise = noise * 6364136223846793005 + 1;
        for (int r = 0; r < 32; r++) given.vectors[r] = noise + r;
        seen.flags = given.flags = noise >> 32 & ARITHMETIC_FLAGS;
        call_with_given(i % 3 ? jumps : returns);
        seen.flags &= ARITHMETIC_FLAGS;
        wrong += memcmp(&given, &seen, sizeof given) != 0;
        if (noise >> 60 == 0) other(0);
    }
    printf("wrong=%ld\n", wrong);
}
