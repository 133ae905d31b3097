// Passes arguments in every register, past a handler that overwrites them all. Needs AVX.
#include <immintrin.h>

#include "common.h"

#define AVX __attribute__((target("avx")))

static int handled;

NEVER void overwrite(int32_t, XRayEntryType) {
    handled++;
    asm volatile(".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n vcmptrueps %%ymm\\n, %%ymm\\n, %%ymm\\n\n .endr\n"
                 ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9\n mov $-1, %%\\r\n .endr"
                 ::: "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9");
}

ALWAYS double narrow(long a, long b, long c, long d, long e, long f, double s, double t, double u,
                     double v, double w, double x, double y, double z) {
    return a + b + c + d + e + f + s + t + u + v + w + x + y + z;
}

ALWAYS AVX __m256d wide(__m256d value) { return _mm256_add_pd(value, _mm256_set1_pd(work)); }

NEVER AVX double sum_of_wide() {
    __m256d result = wide(_mm256_set_pd(1, 2, 3, 4));
    return result[0] + result[1] + result[2] + result[3];
}

int main() {
    __xray_set_handler(overwrite);
    __xray_patch_function(id_of((void (*)())narrow));
    __xray_patch_function(id_of((void (*)())wide));
    double sum = narrow(1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6, 7, 8), wide_sum = sum_of_wide();
    printf("narrow %g, wide %g, calls %d\n", sum, wide_sum, handled);
}
