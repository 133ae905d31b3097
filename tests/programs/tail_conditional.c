// At -Os, clang 14 puts a tail sled before a conditional jump: it fires even if the jump is not
// taken, and the flags are live across it.
// expect: choose=50000 taken=25000 otherwise=25000
// callers: choose=main otherwise=choose
// stdout: sum=75000
// status: 0
// flags: -Os
#include "keep.h"
STEP(taken)
STEP(otherwise)

KEEP long choose(long x, long which) {
    if (which) return taken(x);
    return otherwise(x) + 1;
}

int main(void) {
    long sum = 0;
    for (int i = 0; i < MANY; i++) sum = choose(sum, i & 1);
    printf("sum=%ld\n", sum);
}
