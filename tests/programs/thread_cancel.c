// A pending cancellation must wait for the program's own cancellation point. An asynchronous one
// unwinds from wherever it lands, the recorder included.
// expect: deferred=1 work=50000 asynchronous=40 cleanup=41
// stdout: sum=50000 cleaned=41 cancelled=41
// status: 0
// flags: -fexceptions
#include "keep.h"
#include <pthread.h>
#include <semaphore.h>
STEP(work)
STEP(spin)
static long sum, cleaned;
static sem_t spinning;
static pthread_key_t key;

KEEP void cleanup(void *unused) { cleaned++; }

KEEP void *deferred(void *unused) {
    pthread_cleanup_push(cleanup, 0);
    pthread_cancel(pthread_self());
    for (int i = 0; i < MANY; i++) sum = work(sum);
    pthread_testcancel();
    pthread_cleanup_pop(0);
    return 0;
}

KEEP void *asynchronous(void *unused) {
    pthread_setspecific(key, &key);
    sem_post(&spinning);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
    for (long x = 0; x < MANY;) x = spin(x);
    for (;;) pause();
}

int main(void) {
    int cancelled = 0;
    sem_init(&spinning, 0, 0);
    pthread_key_create(&key, cleanup);
    for (int i = 0; i <= 40; i++) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, 0, i ? asynchronous : deferred, 0);
        if (i) {
            sem_wait(&spinning);
            usleep(i);
            pthread_cancel(thread);
        }
        pthread_join(thread, &result);
        cancelled += result == PTHREAD_CANCELED;
    }
    printf("sum=%ld cleaned=%ld cancelled=%d\n", sum, cleaned, cancelled);
}
