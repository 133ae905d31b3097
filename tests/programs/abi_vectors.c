// Passes and returns the widest vectors that the CPU has, in all eight argument registers.
// expect: check=1
// stdout: wrong=0
// status: 0
#include "keep.h"

#define WIDTH(bytes, feature)                                                                      \
    typedef long v##bytes __attribute__((vector_size(bytes)));                                     \
    KEEP __attribute__((target(feature))) v##bytes add##bytes(                                     \
        v##bytes a, v##bytes b, v##bytes c, v##bytes d, v##bytes e, v##bytes f, v##bytes g,        \
        v##bytes h) {                                                                              \
        return a + b + c + d + e + f + g + h;                                                      \
    }                                                                                              \
    KEEP __attribute__((target(feature))) v##bytes tail##bytes(                                    \
        v##bytes a, v##bytes b, v##bytes c, v##bytes d, v##bytes e, v##bytes f, v##bytes g,        \
        v##bytes h) {                                                                              \
        return add##bytes(h, g, f, e, d, c, b, a);                                                 \
    }                                                                                              \
    KEEP __attribute__((target(feature))) long check##bytes(void) {                                \
        long wrong = 0;                                                                            \
        for (long i = 0; i < MANY; i++) {                                                          \
            v##bytes v;                                                                            \
            for (int lane = 0; lane < bytes / 8; lane++) v[lane] = i + lane;                       \
            v = (i % 3 ? tail##bytes : add##bytes)(v, v + 1, v + 2, v + 3, v, v, v, v);            \
            for (int lane = 0; lane < bytes / 8; lane++) wrong += v[lane] != 8 * (i + lane) + 6;   \
        }                                                                                          \
        return wrong;                                                                              \
    }
WIDTH(16, "sse2")
WIDTH(32, "avx2")
WIDTH(64, "avx512f")

KEEP long check(void) {
    long wrong = check16();
    if (__builtin_cpu_supports("avx2")) wrong += check32();
    if (__builtin_cpu_supports("avx512f")) wrong += check64();
    return wrong;
}

int main(void) { printf("wrong=%ld\n", check()); }
