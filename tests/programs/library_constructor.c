// A linked library makes calls before the executable starts, and after it ends.
// expect: eager_start=1 eager_work=11 eager_stop=1 main=1
// stdout: sum=10
// status: 0
// flags: -leager
#include <stdio.h>
extern long eager_sum;

int main(void) { printf("sum=%ld\n", eager_sum); }
