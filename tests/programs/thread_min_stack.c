// A thread has the smallest stack there is, and uses a quarter of it itself.
// expect: body=1 work=50000
// stdout: sum=50000
// status: 0
#include "keep.h"
#include <pthread.h>
STEP(work)

KEEP void *body(void *unused) {
    char used[4096];
    __asm__ volatile("" : : "r"(used) : "memory");
    long sum = 0;
    for (int i = 0; i < MANY; i++) sum = work(sum);
    return (void *)sum;
}

int main(void) {
    pthread_attr_t small;
    pthread_t thread;
    void *sum;
    pthread_attr_init(&small);
    if (pthread_attr_setstacksize(&small, 16384) || pthread_create(&thread, &small, body, 0)) return 1;
    pthread_join(thread, &sum);
    printf("sum=%ld\n", (long)sum);
}
