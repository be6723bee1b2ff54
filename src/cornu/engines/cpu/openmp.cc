// The kernels on OpenMP's threads, which are torch's too.
#include "attention.h"
#include "matmul.h"

static auto parallel(int threads) {
  return [=](int64_t count, auto task) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t i = 0; i < count; i++) task(i);
  };
}

extern "C" int product(const Product* p, int threads) { return multiply(*p, parallel(threads)); }
extern "C" int attention(const Attention* a, int threads) { return attend(*a, parallel(threads)); }
