// Reads the values of a quantised matrix from its codes, as files store them.
#pragma once
#include "common.h"

typedef int32_t Ints __attribute__((vector_size(32)));
typedef uint32_t Unsigneds __attribute__((vector_size(32)));
#define EIGHT(p) {(p)[0], (p)[1], (p)[2], (p)[3], (p)[4], (p)[5], (p)[6], (p)[7]}

// How a matrix is stored. `_FORMS` in operands.py has these numbers.
enum Form { FLOAT32, INT8, UINT8, INT4, UINT4, INT4_DOWN };  // "down": two rows share each byte

// `y = x @ matrix + bias`. See `QuantizedMatrix` for the meaning of the matrix's fields.
struct Product {
  const float* x;
  const void* codes;
  const float* scale;
  const void* zero;
  const float* groups;
  const float* bias;
  float* y;
  int64_t count;  // the rows of x and y
  int64_t rows, columns, form, transposed, block, group_count;
  int64_t backward;  // multiply by the transpose instead, as the gradient does
};

// The methods give one value for T = float, and eight along the row for T = Floats.
template <Form FORM, bool HAS_GROUPS>
struct Matrix : Product {
  static constexpr bool GROUPED = HAS_GROUPS, SIGNED = FORM != UINT8 && FORM != UINT4;
  template <typename T> static constexpr bool ONE = sizeof(T) == sizeof(float);

  template <typename T>
  static INLINE T from_bytes(const void* bytes, int64_t at) {
    const int8_t* s = (const int8_t*)bytes + at;
    const uint8_t* u = (const uint8_t*)s;
    if constexpr (ONE<T>) return SIGNED ? *s : *u;
    else return __builtin_convertvector(SIGNED ? (Ints EIGHT(s)) : (Ints EIGHT(u)), Floats);
  }

  template <typename T>
  INLINE T code(int64_t r, int64_t c) const {
    const uint8_t* bytes = (const uint8_t*)codes;
    if constexpr (FORM == FLOAT32) {
      return load<T>((const float*)codes + r * columns + c);
    } else if constexpr (FORM == INT8 || FORM == UINT8) {
      return from_bytes<T>(codes, r * columns + c);
    } else {  // shifting a code up to the highest bits and back extends its sign
      constexpr bool DOWN = FORM == INT4_DOWN;
      const uint8_t* at = bytes + (DOWN ? r / 2 * columns + c : r * parts(columns, 2) + (c >> 1));
      uint32_t up = 28 - 4 * ((DOWN ? r : c) & 1), word;
      if constexpr (ONE<T>) {
        word = uint32_t(*at) << up;
        return SIGNED ? int32_t(word) >> 28 : int32_t(word >> 28);
      } else {
        memcpy(&word, at, 4);
        Unsigneds top = DOWN ? (Unsigneds EIGHT(at)) << up
                             : word << Unsigneds{28, 24, 20, 16, 12, 8, 4, 0};
        return __builtin_convertvector(SIGNED ? (Ints)top >> 28 : (Ints)(top >> 28), Floats);
      }
    }
  }

  // Starts to fetch the codes around this one. Rows of floats are long enough for the CPU to guess.
  INLINE void prefetch(int64_t at) const {
    if constexpr (FORM != FLOAT32)
      __builtin_prefetch((const void*)(uintptr_t(codes) + (FORM >= INT4 ? at / 2 : at)));
  }

  // The group of a row, if the matrix is not transposed. A damaged file must not read astray.
  INLINE int64_t group(int64_t r) const {
    if (!GROUPED) return 0;
    if (!groups) return r / block;
    return groups[r] >= 0 && groups[r] < group_count ? int64_t(groups[r]) : 0;
  }

  // A value whose scale and zero are at `at`; with ACROSS, each column has its own.
  template <typename T, bool ACROSS>
  INLINE T value(int64_t r, int64_t c, int64_t at) const {
    if constexpr (!GROUPED) return code<T>(r, c);
    else if constexpr (!ACROSS)
      return (code<T>(r, c) - from_bytes<float>(zero, at)) * scale[at];
    else return (code<T>(r, c) - from_bytes<T>(zero, at)) * load<T>(scale + at);
  }

  // Writes a row's values from column c to `end`, but for a scale that divides the outputs.
  void decode(int64_t r, int64_t c, int64_t end, float* __restrict out) const {
    while (c < end) {
      bool by_column = GROUPED && transposed;
      int64_t g = by_column ? c / block : group(r);
      int64_t stop = by_column ? min((g + 1) * block, end) : end;
      int64_t at = by_column ? r * group_count + g : g * columns;
      for (; c + 8 <= stop && !(c & 1); c += 8, out += 8)
        *(Floats*)out =
            by_column ? value<Floats, false>(r, c, at) : value<Floats, true>(r, c, at + c);
      for (; c < stop; c++) *out++ = value<float, true>(r, c, by_column ? at : at + c);
    }
  }
};

template <Form FORM, typename Use>
static void with_form(const Product& p, Use use) {
  if constexpr (FORM != FLOAT32 && FORM != INT8)
    if (p.zero) return use(Matrix<FORM, true>{p});
  if constexpr (FORM != UINT8 && FORM != UINT4) use(Matrix<FORM, false>{p});
}

// Calls `use` with the matrix in the type that reads it.
template <typename Use>
static void with_matrix(const Product& p, Use use) {
  switch (p.form) {
    case FLOAT32: return with_form<FLOAT32>(p, use);
    case INT8: return with_form<INT8>(p, use);
    case UINT8: return with_form<UINT8>(p, use);
    case INT4: return with_form<INT4>(p, use);
    case UINT4: return with_form<UINT4>(p, use);
    case INT4_DOWN: return with_form<INT4_DOWN>(p, use);
  }
}
