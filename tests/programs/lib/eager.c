// A library that works in its constructor and its destructor.
#include "../keep.h"
STEP(eager_work)
long eager_sum;

KEEP __attribute__((constructor(101))) void eager_start(void) {
    while (eager_sum < 10) eager_sum = eager_work(eager_sum);
}

KEEP __attribute__((destructor)) void eager_stop(void) { eager_sum = eager_work(eager_sum); }
