// Multiplies floats by a quantised matrix, of which there is never a float copy.
#pragma once
#include "matrix.h"

constexpr int64_t BAND = 96;  // a task's rows of the matrix, or its outputs

// With few rows, a product takes as long as reading the matrix. So that is read once and in order,
// and its codes become floats only in registers.
constexpr int64_t FEW_ROWS = 8, STRIP = 4096;

// Adds what N rows of one group give to the columns from c on. Gives the first column that is left.
template <typename T, int N, bool SINGLE, typename Matrix>
static INLINE int64_t add_rows(Matrix w, int64_t r, int64_t c, int64_t end, float* __restrict sums) {
  constexpr int64_t STEP = sizeof(T) / sizeof(float);
  float totals[FEW_ROWS] = {};  // of the inputs, so that a group's zero and scale apply only once
  for (int64_t m = 0; m < w.count; m++)
    for (int i = 0; i < N; i++) totals[m] += w.x[m * w.rows + r + i];
  for (int64_t at = w.group(r) * w.columns; c + STEP <= end; c += STEP) {
    if (N == 8) w.prefetch((r + N) * w.columns + c * N);
    T codes[N];
    UNROLLED for (int i = 0; i < N; i++) codes[i] = w.template code<T>(r + i, c);
    for (int64_t m = 0; m < (SINGLE ? 1 : w.count); m++) {
      T sum = w.x[m * w.rows + r] * codes[0];
      UNROLLED for (int i = 1; i < N; i++) sum += w.x[m * w.rows + r + i] * codes[i];
      if constexpr (Matrix::GROUPED)
        sum = (sum - totals[m] * w.template from_bytes<T>(w.zero, at + c)) * load<T>(w.scale + at + c);
      sum += load<T>(sums + m * w.columns + c);
      memcpy(sums + m * w.columns + c, &sum, sizeof sum);
    }
  }
  return c;
}

// What a band of rows adds to a strip of the columns of `x @ matrix`.
template <typename Matrix>
static void band_sums(Matrix w, int64_t first, int64_t c, float* __restrict sums) {
  int64_t end = min(c + STRIP, w.columns), last = min(first + BAND, w.rows);
  for (int64_t m = 0; m < w.count; m++) memset(sums + m * w.columns + c, 0, (end - c) * 4);
  for (int64_t r = first, run; r < last; r += run) {
    for (run = 1; run < 8 && r + run < last && w.group(r + run) == w.group(r);) run++;
    int64_t rest = run < 8        ? add_rows<Floats, 1, false>(w, r, c, end, sums)
                   : w.count == 1 ? add_rows<Floats, 8, true>(w, r, c, end, sums)
                                  : add_rows<Floats, 8, false>(w, r, c, end, sums);
    run = run < 8 ? 1 : 8;
    for (int64_t i = 0; i < run; i++) add_rows<float, 1, false>(w, r + i, rest, end, sums);
  }
}

// N rows of the matrix that lie `apart`, times M rows of x.
template <int N, int M, typename Matrix>
static INLINE void dots(Matrix w, int64_t r, int64_t apart, int64_t m) {
  Floats sums[N][M] = {};
  float rest[N][M] = {};
  const float* x = w.x + m * w.columns;
  for (int64_t g = 0, c = 0; c < w.columns; g++) {
    int64_t end = Matrix::GROUPED ? min(c + w.block, w.columns) : w.columns;
    for (; c + 8 <= end && !(c & 1); c += 8)
      UNROLLED for (int i = 0; i < N; i++) {
        int64_t row = r + i * apart;
        Floats values = w.template value<Floats, false>(row, c, row * w.group_count + g);
        UNROLLED for (int j = 0; j < M; j++) sums[i][j] += values * load<Floats>(x + j * w.columns + c);
      }
    for (; c < end; c++)
      for (int64_t i = 0, row = r; i < N; i++, row += apart) {
        float value = w.template value<float, false>(row, c, row * w.group_count + g);
        for (int j = 0; j < M; j++) rest[i][j] += value * x[j * w.columns + c];
      }
  }
  UNROLLED for (int i = 0; i < N; i++)
    UNROLLED for (int j = 0; j < M; j++)
      w.y[(m + j) * w.rows + r + i * apart] = total(sums[i][j]) + rest[i][j];
}

// A band's outputs of `x @ matrix.T`. Four places are read at once, each in order.
template <typename Matrix>
static void band_dots(Matrix w, int64_t first) {
  int64_t size = min(BAND, w.rows - first), apart = size / 4;
  for (int64_t r = first, m; r < first + apart; r++) {
    for (m = 0; m + 2 <= w.count; m += 2) dots<4, 2>(w, r, apart, m);
    if (m < w.count) dots<4, 1>(w, r, apart, m);
  }
  for (int64_t r = first + 4 * apart; r < first + size; r++)
    for (int64_t m = 0; m < w.count; m++) dots<1, 1>(w, r, 0, m);
}

// Divides a row's outputs from `first` to `end` by their scales, and adds the bias.
static void finish(const Product& p, float* y, int64_t first, int64_t end) {
  if (p.scale && !p.zero && !p.backward) for (int64_t i = first; i < end; i++) y[i] /= p.scale[i];
  if (p.bias) for (int64_t i = first; i < end; i++) y[i] += p.bias[i];
}

template <typename Parallel>
static bool multiply_few(const Product& p, Parallel parallel) {
  int64_t bands = parts(p.rows, BAND), strips = parts(p.columns, STRIP), size = p.count * p.columns;
  if (p.transposed) {
    parallel(bands, [&](int64_t band) {
      with_matrix(p, [&](auto w) { if constexpr (decltype(w)::SIGNED) band_dots(w, band * BAND); });
      for (int64_t m = 0; m < p.count; m++)
        finish(p, p.y + m * p.rows, band * BAND, min((band + 1) * BAND, p.rows));
    });
    return true;
  }
  float* sums = (float*)malloc(bands * size * sizeof(float));
  if (!sums) return false;
  parallel(bands * strips, [&](int64_t task) {
    int64_t band = task / strips, c = task % strips * STRIP;
    with_matrix(p, [&](auto w) { band_sums(w, band * BAND, c, sums + band * size); });
  });
  memcpy(p.y, sums, size * sizeof(float));
  for (int64_t band = 1; band < bands; band++)
    for (int64_t i = 0; i < size; i++) p.y[i] += sums[band * size + i];
  free(sums);
  for (int64_t m = 0; m < p.count; m++) finish(p, p.y + m * p.columns, 0, p.columns);
  return true;
}

// With more rows, arithmetic takes the time. A task decodes a block that stays in the cache, and
// multiplies it by panels of x, in which the values of PANEL rows lie side by side.
#ifdef __AVX512F__
constexpr int64_t LANES = 16;
#else
constexpr int64_t LANES = 8;
#endif
constexpr int64_t PANEL = 2 * LANES, DEPTH = 384, TASK_PANELS = 512 / PANEL;
typedef float Lanes __attribute__((vector_size(4 * LANES), may_alias));

// Adds to six outputs of each row of a panel. ALONG: the block has a row for each output.
template <bool ALONG>
static void six_outputs(const Lanes* panel, const float* block, int64_t depth, Lanes* totals) {
  Lanes sums[6][2] = {};
  for (int64_t k = 0; k < depth; k++)
    UNROLLED for (int i = 0; i < 6; i++) {
      float value = block[ALONG ? i * DEPTH + k : k * BAND + i];
      sums[i][0] += value * panel[2 * k], sums[i][1] += value * panel[2 * k + 1];
    }
  UNROLLED for (int i = 0; i < 6; i++) totals[2 * i] += sums[i][0], totals[2 * i + 1] += sums[i][1];
}

template <typename Parallel>
static bool multiply_many(const Product& p, Parallel parallel) {
  bool along = p.transposed != p.backward, divides = p.backward && p.scale && !p.zero, fits = true;
  int64_t inputs = along ? p.columns : p.rows, outputs = along ? p.rows : p.columns;
  int64_t count = parts(p.count, PANEL), bands = parts(outputs, BAND);
  float* panels = (float*)aligned_alloc(64, count * inputs * PANEL * sizeof(float));
  if (!panels) return false;
  parallel(count, [&](int64_t panel) {
    for (int64_t k = 0; k < inputs; k++)
      for (int64_t i = 0, m = panel * PANEL; i < PANEL; i++, m++) {
        float value = m < p.count ? p.x[m * inputs + k] : 0;
        panels[(panel * inputs + k) * PANEL + i] = divides ? value / p.scale[k] : value;
      }
  });
  parallel(bands * parts(count, TASK_PANELS), [&](int64_t task) {
    int64_t first = task % bands * BAND, end = min(first + BAND, outputs);
    int64_t start = task / bands * TASK_PANELS, own = min(TASK_PANELS, count - start);
    int64_t bytes = BAND * (DEPTH + own * PANEL) * sizeof(float);
    float* block = (float*)aligned_alloc(64, bytes);
    if (!block) return __atomic_store_n(&fits, false, __ATOMIC_RELAXED);
    float* totals = (float*)memset(block, 0, bytes) + BAND * DEPTH;
    for (int64_t k = 0; k < inputs; k += DEPTH) {
      int64_t depth = min(DEPTH, inputs - k);
      with_matrix(p, [&](auto w) {
        for (int64_t i = 0; i < (along ? end - first : depth); i++)
          if (along) w.decode(first + i, k, k + depth, block + i * DEPTH);
          else w.decode(k + i, first, end, block + i * BAND);
      });
      for (int64_t at = 0; at < own; at++)
        for (int64_t i = 0; i < end - first; i += 6)
          (along ? six_outputs<true> : six_outputs<false>)(
              (Lanes*)(panels + ((start + at) * inputs + k) * PANEL),
              block + (along ? i * DEPTH : i), depth, (Lanes*)(totals + (at * BAND + i) * PANEL));
    }
    for (int64_t m = 0; m < min(own * PANEL, p.count - start * PANEL); m++) {
      float* y = p.y + (start * PANEL + m) * outputs;
      for (int64_t i = first; i < end; i++)
        y[i] = totals[(m / PANEL * BAND + i - first) * PANEL + m % PANEL];
      finish(p, y, first, end);
    }
    free(block);
  });
  free(panels);
  return fits;
}

// Gives false if memory has run out.
template <typename Parallel>
static bool multiply(const Product& p, Parallel parallel) {
  return p.count > FEW_ROWS || p.backward ? multiply_many(p, parallel) : multiply_few(p, parallel);
}
