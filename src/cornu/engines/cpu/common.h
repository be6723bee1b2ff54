// What the kernels share.
//
// Each takes `parallel(n, task)`, which calls `task(i)` for each i below n. The tasks are the same
// for any number of threads, and so is the rounding.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));
#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

static INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static INLINE int64_t parts(int64_t total, int64_t each) { return (total + each - 1) / each; }

template <typename T>
static INLINE T load(const float* at) {
  T values;
  memcpy(&values, at, sizeof values);
  return values;
}

static INLINE float total(Floats s) {
  return ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
}
