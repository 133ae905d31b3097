// Five hundred threads are alive at once, each in the middle of its work.
// expect: body=500 work=100000
// callers: work=body
// stdout: sum=100000
// status: 0
#include "keep.h"
#include <pthread.h>
STEP(work)
enum { THREADS = 500 };
static pthread_barrier_t all_alive;

KEEP void *body(void *unused) {
    long sum = 0;
    for (int i = 0; i < 200; i++) {
        if (i == 100) pthread_barrier_wait(&all_alive);
        sum = work(sum);
    }
    return (void *)sum;
}

int main(void) {
    pthread_t threads[THREADS];
    long sum = 0;
    pthread_barrier_init(&all_alive, 0, THREADS);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], 0, body, 0)) return 1;
    for (int i = 0; i < THREADS; i++) {
        void *part;
        pthread_join(threads[i], &part);
        sum += (long)part;
    }
    printf("sum=%ld\n", sum);
}
