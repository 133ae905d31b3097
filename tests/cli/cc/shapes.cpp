// Compiled twice, with and without -DMAIN, so that the inline functions are duplicate COMDATs.
// `Both::right` is reached through a thunk. Prints 30.
#include <cstdio>
#include <stdexcept>
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

KEEP inline long shared(long x) {
    __asm__ volatile("" : "+r"(x));
    if (x < 0) throw std::range_error("negative");
    return x + 1;
}

struct Left { virtual long left(long x) { return x; } };
struct Right { virtual long right(long x) = 0; };
struct Both : Left, Right { KEEP long right(long x) override { return shared(x); } };
long other(Right &right, long x);

#ifdef MAIN
int main() {
    Both both;
    long x = 0;
    for (int i = 0; i < 10; i++) {
        try { shared(-1); } catch (const std::exception &) { x++; }
        x = other(both, x);
    }
    std::printf("%ld\n", x);
}
#else
KEEP long other(Right &right, long x) { return shared(right.right(x)); }
KEEP long dead(long x) { return shared(x) + 2; }
#endif
