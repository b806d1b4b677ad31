// Units train on a chunk of 16 images at a time. A pack is one value of each of the 16, side by side, so that
// the images fill the vector lanes and no count of channels needs padding.

constexpr int PARTS = CHUNK / LANES;  // A pack is this many vectors.

typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

#define NOINLINE __attribute__((noinline))

INLINE constexpr int larger(int a, int b) { return a > b ? a : b; }
INLINE constexpr ptrdiff_t divide_up(ptrdiff_t count, ptrdiff_t unit) { return (count + unit - 1) / unit; }
INLINE constexpr ptrdiff_t round_up(ptrdiff_t count, ptrdiff_t unit) { return divide_up(count, unit) * unit; }

// Splits `count` things into `pieces` runs whose lengths differ by at most one, and gives the start of one run.
INLINE int piece_start(int count, int pieces, int piece) { return int(int64_t(count) * piece / pieces); }

// Cuts `count` things into the fewest even pieces of at most `most`, and calls `visit(start, length)` for each.
template <class Visit> INLINE void each_piece(int count, int most, const Visit& visit) {
  for (int piece = 0, pieces = divide_up(count, most), start = 0; piece < pieces; piece++) {
    const int end = piece_start(count, pieces, piece + 1);
    visit(start, end - start);
    start = end;
  }
}

// A chunk's images, or their activations or gradients, are packs in the order [row][column][channel].
struct Images {
  float* data;
  int side, channels;
  ptrdiff_t line;  // This many floats lie between the starts of two rows.

  INLINE ptrdiff_t pixel() const { return ptrdiff_t(channels) * CHUNK; }
  INLINE int positions() const { return side * side; }
  INLINE ptrdiff_t floats() const { return side * line; }
  INLINE bool has(int y, int x) const { return y >= 0 && y < side && x >= 0 && x < side; }
  INLINE ptrdiff_t offset(int y, int x) const { return y * line + x * pixel(); }
  INLINE float* at(int y, int x) const { return data + offset(y, x); }
  INLINE Images stored_at(float* other) const { return {other, side, channels, line}; }
};

#define FOUR_LANES(f, n) f(n), f(n + 1), f(n + 2), f(n + 3)
#if LANES == 4
#define EACH_LANE(f) FOUR_LANES(f, 0)
#elif LANES == 8
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#endif
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, Ints{EACH_LANE(f)})
#endif

// Interleaves the lower or the upper halves of each four lanes of two vectors.
template <int UPPER> INLINE Vec interleave(Vec a, Vec b) {
#define SOURCE(lane) ((lane) / 4 * 4 + (lane) % 4 / 2 + 2 * UPPER + (lane) % 2 * LANES)
  return SHUFFLE(a, b, SOURCE);
#undef SOURCE
}

// Takes the even or the odd runs of RUN lanes from two vectors in turn.
template <int RUN, int ODD> INLINE Vec alternate(Vec a, Vec b) {
#define SOURCE(lane) (((lane) & RUN ? (lane) - RUN + LANES : (lane)) + ODD * RUN)
  return SHUFFLE(a, b, SOURCE);
#undef SOURCE
}

template <int RUN> INLINE void swap_runs(Vec* rows) {
  if constexpr (RUN < LANES) {
    UNROLL for (int i = 0; i < LANES; i++) {
      if (i & RUN) continue;
      const Vec a = rows[i], b = rows[i + RUN];
      rows[i] = alternate<RUN, 0>(a, b), rows[i + RUN] = alternate<RUN, 1>(a, b);
    }
    swap_runs<2 * RUN>(rows);
  }
}

// Transposes a square of LANES vectors. `row(i)` gives each, and the results are stored `stride` floats apart.
template <class Row> INLINE void transpose(const Row& row, float* to, ptrdiff_t stride) {
  Vec rows[LANES];
  UNROLL for (int i = 0; i < LANES; i += 4) {
    const Vec a = row(i), b = row(i + 1), c = row(i + 2), d = row(i + 3);
    const Vec low_ac = interleave<0>(a, c), high_ac = interleave<1>(a, c);
    const Vec low_bd = interleave<0>(b, d), high_bd = interleave<1>(b, d);
    rows[i] = interleave<0>(low_ac, low_bd), rows[i + 1] = interleave<1>(low_ac, low_bd);
    rows[i + 2] = interleave<0>(high_ac, high_bd), rows[i + 3] = interleave<1>(high_ac, high_bd);
  }
  swap_runs<4>(rows);
  UNROLL for (int i = 0; i < LANES; i++) store(to + i * stride, rows[i]);
}

#define LAMBDA __attribute__((always_inline))

// Transposes a matrix whose sides are multiples of LANES.
NOINLINE void transpose_matrix(const float* from, ptrdiff_t from_stride, int rows, int columns, float* to,
                               ptrdiff_t to_stride) {
  for (ptrdiff_t row = 0; row < rows; row += LANES) {
    for (ptrdiff_t column = 0; column < columns; column += LANES) {
      const float* corner = from + row * from_stride + column;
      transpose([&](int i) LAMBDA { return load(corner + i * from_stride); }, to + column * to_stride + row, to_stride);
    }
  }
}

// Lane i of the result is lane `sources[i]` of the vector.
INLINE Vec permute(Vec vector, Ints sources) {
#ifdef VECTOR_PERMUTE
  return VECTOR_PERMUTE(vector, sources);
#else
  Vec result;
  for (int i = 0; i < LANES; i++) result[i] = vector[sources[i]];
  return result;
#endif
}
