// Returns values in st0 and st1, under a rounding mode and exception flags that must not change.
// expect: twice=50000 pair=50000
// stdout: wrong=0 rounding=1 raised=0
// status: 0
// flags: -lm
#include "keep.h"
#include <complex.h>
#include <fenv.h>

KEEP long double twice(long double x) { return x + x; }
KEEP long double complex pair(long double x) { return __builtin_complex(x, -x); }

int main(void) {
    long wrong = 0;
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    for (long i = 0; i < MANY; i++) {
        long double x = 0x1p60L + i;
        long double complex z = pair(x);
        wrong += twice(x) != x + x || creall(z) != x || cimagl(z) != -x;
    }
    int raised = fetestexcept(FE_ALL_EXCEPT);
    printf("wrong=%ld rounding=%d raised=%d\n", wrong, fegetround() == FE_UPWARD, raised);
}
