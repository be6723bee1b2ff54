// The kernels on OpenMP's threads, which are torch's too.
#include "matmul.h"

extern "C" int product(const Product* p, int threads) {
  return multiply(*p, [=](int64_t count, auto task) {
#pragma omp parallel for num_threads(threads) schedule(guided)
    for (int64_t i = 0; i < count; i++) task(i);
  });
}
