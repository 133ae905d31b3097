// Functions whose assembly is unusual under gcc. Prints 1110.
#include <stdio.h>
#define KEEP __attribute__((noipa))

KEEP long leaf(long x) { return x + 1; }
KEEP long jumps(long x) { return leaf(x); }
KEEP long jumps_through(long (*f)(long), long x) { return f(x); }
KEEP __attribute__((cold)) long rarely(long x) { return x + 1; }

// Has a cold part, with an exit of its own.
KEEP long split(long x, int rare) {
    if (rare) return rarely(rarely(x) - 1);
    return leaf(leaf(x)) - 1;
}

KEEP long encloses(long x) {
    KEEP long nested(long y) { return x + y; }
    return nested(nested(1)) - x;
}

KEEP __attribute__((naked)) long naked(long x) { __asm__(".byte 0x48,0x8d,0x47,0x01,0xc3"); }
KEEP __attribute__((no_instrument_function)) long unwanted(long x) { return x + 1; }
KEEP __attribute__((section("elsewhere"))) long placed(long x) { return x + 1; }
KEEP long größe(long x) { return x + 1; }
KEEP long dead(long x) { return x + 2; }

int main(void) {
    long x = 1030;
    for (int i = 0; i < 10; i++) {
        x = encloses(split(jumps_through(leaf, jumps(x)), i % 2));
        x = größe(placed(unwanted(naked(x))));
    }
    printf("%ld\n", x);
}
