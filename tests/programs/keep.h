// KEEP makes a function's calls real ones, so that their number is known.
#ifndef KEEP_H
#define KEEP_H
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noinline, noipa))
#endif

// Defines a function that adds one.
#define STEP(name) KEEP long name(long x) { __asm__ volatile("" : "+r"(x) : : "memory"); return x + 1; }

// Enough calls to fill many buffers, so that the recorder's slow path runs too.
#define MANY 50000
#endif
