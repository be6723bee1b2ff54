// Attention of one query for each row. It reads the KV cache once, and only where the mask shows it.
#pragma once
#include <math.h>

#include "common.h"

struct Attention {
  const float *query, *key, *value;
  const bool* mask;  // (batch, length)
  float* y;
  int64_t batch, length, heads, groups, depth;
  int64_t heads_first;  // keys and values are (batch, groups, length, depth), not as the query is
  float scale;
};

constexpr int64_t SPAN = 32;  // a task's positions

// Gives for each head the largest score, the sum of weights relative to it, and weighted values.
static void attend_span(Attention a, int64_t row, int64_t first, float* __restrict out) {
  int64_t seen[SPAN], count = 0, share = a.heads / a.groups, width = a.depth + 2;
  for (int64_t t = first; t < min(first + SPAN, a.length); t++)
    if (a.mask[row * a.length + t]) seen[count++] = t;
  memset(out, 0, a.heads * width * sizeof(float));
  auto place = [&](int64_t t, int64_t group) {
    int64_t at = a.heads_first ? group * a.length + t : t * a.groups + group;
    return (row * a.groups * a.length + at) * a.depth;
  };
  for (int64_t head = 0; head < a.heads; head++, out += width) {
    const float* query = a.query + (row * a.heads + head) * a.depth;
    float scores[SPAN], largest = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
      int64_t at = place(seen[i], head / share), d = 0;
      int64_t next = place(seen[i], (head + 1) / share);
      Floats sums = {};
      for (; d + 8 <= a.depth; d += 8) {
        __builtin_prefetch(a.value + at + d), __builtin_prefetch(a.key + next + d);
        sums += load<Floats>(query + d) * load<Floats>(a.key + at + d);
      }
      for (scores[i] = total(sums); d < a.depth; d++) scores[i] += query[d] * a.key[at + d];
      scores[i] *= a.scale;
      largest = scores[i] > largest ? scores[i] : largest;
    }
    out[0] = largest;
    for (int64_t i = 0; i < count; i++) {
      const float* value = a.value + place(seen[i], head / share);
      float weight = scores[i] == -INFINITY ? 0 : expf(scores[i] - largest);
      out[1] += weight;
      for (int64_t d = 0; d < a.depth; d++) out[2 + d] += weight * value[d];
    }
  }
}

// Gives false if memory has run out.
template <typename Parallel>
static bool attend(const Attention& a, Parallel parallel) {
  int64_t spans = parts(a.length, SPAN), width = a.depth + 2, size = a.heads * width;
  float* found = (float*)malloc(a.batch * spans * size * sizeof(float));
  if (!found) return false;
  parallel(a.batch * spans, [&](int64_t task) {
    attend_span(a, task / spans, task % spans * SPAN, found + task * size);
  });
  for (int64_t at = 0; at < a.batch * a.heads; at++) {
    const float *first = found + at / a.heads * spans * size + at % a.heads * width;
    float largest = -INFINITY, sum = 0, *y = a.y + at * a.depth;
    for (int64_t i = 0; i < spans; i++) largest = fmaxf(largest, first[i * size]);
    memset(y, 0, a.depth * sizeof(float));
    for (const float* span = first; span < first + spans * size; span += size) {
      if (span[1] == 0) continue;
      float factor = expf(span[0] - largest);
      sum += factor * span[1];
      for (int64_t d = 0; d < a.depth; d++) y[d] += factor * span[2 + d];
    }
    if (sum != 0) for (int64_t d = 0; d < a.depth; d++) y[d] /= sum;  // else it sees no key
  }
  free(found);
  return true;
}
