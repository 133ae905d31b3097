/* fdr, a flight data recorder for function calls.
 *
 * A program needs none of this to run under `fdr record` or with FDR_OPTIONS set. Build one that
 * does use it with `fdr cc --libfdr`, or with the flags of `pkg-config fdr`.
 *
 * Every function is thread-safe and leaves errno alone. Only those that say so are signal-safe.
 * A function that returns int gives FDR_OK or a negative FDR_ERROR_ code, and then fdr_error() has a
 * message. A running recording goes on after any error.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef FDR_H
#define FDR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  FDR_OK = 0,
  FDR_ERROR_OPTIONS = -1,           /* an option or an argument is bad */
  FDR_ERROR_IO = -2,                /* a file, descriptor or socket failed, or memory ran out */
  FDR_ERROR_ALREADY_RECORDING = -3, /* fdr_init was called twice without fdr_finalize */
  FDR_ERROR_NOT_RECORDING = -4,     /* there is no recording in the state that the call needs */
  FDR_ERROR_CONTINUOUS = -5,        /* the recording goes straight into its file */
  FDR_ERROR_NO_OUTPUT = -6,         /* the recording has no output */
  FDR_ERROR_NO_MATCH = -7,          /* no instrumented function matches */
  FDR_ERROR_UNSUPPORTED = -8        /* the code cannot be made writable */
};

/* The message of this thread's last error. It lasts until the thread's next error. */
const char *fdr_error(void);

/* Takes all `size` bytes and returns 0, or returns anything else to fail the write. */
typedef int (*fdr_write_fn)(void *context, const void *bytes, size_t size);

/* Lifecycle: init, finalize, flush, and init again. */

/* Starts recording, with options as in FDR_OPTIONS: "output=app.fdr size=16M". NULL gives a ring in
 * memory. If `fdr record` or FDR_OPTIONS has started a recording, this joins it: only the output is
 * used, and that recording goes on after fdr_finalize. A recording that is still open when the
 * process exits is flushed. */
int fdr_init(const char *options);
/* Stops recording. Waits for no thread. */
int fdr_finalize(void);
/* Write the finalized recording to its output, to a path, or to a function. Any number of times. */
int fdr_flush(void);
int fdr_flush_to(const char *path);
int fdr_flush_to_writer(fdr_write_fn write, void *context);
/* Frees the recording, as the next fdr_init does. Finalizes and flushes it if that was not done. */
void fdr_close(void);

/* Dumps: these act on the running recording, whoever started it. */

int fdr_is_recording(void);
/* 1 if the recording goes straight into its file: under `fdr record`, or with %c in its path. */
int fdr_is_continuous(void);
/* Writes the whole log to its output now. In continuous mode there is nothing to do. */
int fdr_dump(void);
/* Copies the output's absolute path as snprintf would, and returns its length: 0 if there is none. */
size_t fdr_path(char *buffer, size_t size);
/* Changes where dumps go: a path, with its patterns, or "fd:N". Refused in continuous mode. */
int fdr_set_output(const char *output);
/* Starts a new series of dumps: the next makes the file anew, with %t standing for now. Refused in
 * continuous mode. */
int fdr_reset(void);
/* Sets every counter to zero and forgets the records so far. */
int fdr_clear(void);

/* Snapshots: no recorded thread waits for one. */

/* The recording's clock. Signal-safe. */
uint64_t fdr_now(void);

enum { FDR_ALL_THREADS = 0, FDR_THIS_THREAD = 1 };

/* Write what has happened since a value of fdr_now(), or everything if that is 0. */
int fdr_snapshot_since(uint64_t since, int threads, const char *path);
int fdr_snapshot_since_to_writer(uint64_t since, int threads, fdr_write_fn write, void *context);
/* Write what has happened in the last so many nanoseconds. */
int fdr_snapshot_last(uint64_t nanoseconds, int threads, const char *path);
int fdr_snapshot_last_to_writer(uint64_t nanoseconds, int threads, fdr_write_fn write,
                                void *context);

/* Patching: other threads may be running the very code. A function that has been off has a count
 * that is only a lower bound. */

/* Turn on or off the functions whose demangled names match; "*" is all. Return their number. */
int fdr_enable(const char *glob);
int fdr_disable(const char *glob);
/* Turn one function on or off: fdr_enable_function((fdr_function)parse). */
typedef void (*fdr_function)(void);
int fdr_enable_function(fdr_function function);
int fdr_disable_function(fdr_function function);

/* Notes in the log. These are signal-safe, and do nothing while no recording runs. */

/* Names this thread, with up to 32 bytes. Otherwise it has the name that the system has. */
void fdr_set_thread_name(const char *name);
/* Record a custom event. A payload over 16,000 bytes, or over 3,800 in a ring smaller than 16 MiB,
 * may be counted as lost. */
void fdr_event(const void *payload, size_t size);
void fdr_typed_event(uint16_t type, const void *payload, size_t size);

#ifdef __cplusplus
}
#endif

#endif
