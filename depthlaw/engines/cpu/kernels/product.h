// Matrix products. Each output is one chain of multiply-adds in ascending k, whatever the tile size.

enum class Into {
  Replace,  // c = chain from zero
  Add,      // c += chain from zero
  Extend,   // the chain goes on from c
};

struct Product {
  const float* a;  // a[row * a_row + k * a_k]
  ptrdiff_t a_row, a_k;
  const float* b;  // b[k * columns + column]
  float* c;        // c[row * columns + column]
  int rows, depth;
  ptrdiff_t columns;  // a multiple of 16
};

// Memory that later work will need. A product fetches LINES cache lines of each stream every STEPS terms.
constexpr int STEPS = 16;
template <int LINES, int LOCALITY = 3> struct Ahead {
  const float* streams[2];
  INLINE void fetch() {
    UNROLL for (int i = 0; i < 2 * LINES; i++) __builtin_prefetch(streams[i % 2] + i / 2 * 16, 0, LOCALITY);
    streams[0] += 16 * LINES, streams[1] += 16 * LINES;
  }
};

template <Into MODE, int ROWS, int VECTORS, class A>
INLINE void product_tile(const Product& p, int row, int column, A& ahead) {
  const float *a = p.a + row * p.a_row, *b = p.b + column;
  float* c = p.c + row * p.columns + column;
  Vec chains[ROWS][VECTORS];
  UNROLL for (int r = 0; r < ROWS; r++) {
    UNROLL for (int v = 0; v < VECTORS; v++) {
      chains[r][v] = MODE == Into::Extend ? load(c + r * p.columns + v * LANES) : Vec{};
    }
  }
  auto step = [&]() __attribute__((always_inline)) {
    forget(b);
    Vec right[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) right[v] = load(b + v * LANES);
    UNROLL for (int r = 0; r < ROWS; r++) {
      Vec left = splat<Vec>(a[r * p.a_row]);
      UNROLL for (int v = 0; v < VECTORS; v++) chains[r][v] = madd(left, right[v], chains[r][v]);
    }
    a += p.a_k, b += p.columns;
  };
  int k = p.depth;
  for (; k >= STEPS; k -= STEPS) {
    ahead.fetch();
    // Each copy of a step costs time to compile, and most where a vector's multiply-add is a loop.
#ifndef VECTOR_MADD
#pragma GCC unroll 1
#elif REGISTERS == 16
    UNROLL
#else
#pragma GCC unroll 4
#endif
    for (int i = 0; i < STEPS; i++) step();
  }
  for (; k > 0; k--) step();
  UNROLL for (int r = 0; r < ROWS; r++) {
    UNROLL for (int v = 0; v < VECTORS; v++) {
      float* to = c + r * p.columns + v * LANES;
      store(to, MODE == Into::Add ? load(to) + chains[r][v] : chains[r][v]);
    }
  }
}

// Takes tiles of ROWS rows, but only so many that tiles of one row fewer can finish: a very short tile would leave
// the multipliers waiting on each other. With 16 registers, tiles of 4 rows overlap best with the next, so there the
// taller ones only take up the remainder.
template <Into MODE, int ROWS, int VECTORS, class A>
INLINE void product_strip(const Product& p, int row, int column, A& ahead) {
  int left = p.rows - row, tiles = (left + ROWS - 1) / ROWS;
  if (REGISTERS == 16 && ROWS == 5 && left / 4 > tiles) tiles = left / 4;
  for (int tall = left - tiles * (ROWS - 1); tall > 0; tall--, row += ROWS) {
    product_tile<MODE, ROWS, VECTORS>(p, row, column, ahead);
  }
  if constexpr (ROWS > 1) {
    if (row < p.rows) product_strip<MODE, ROWS - 1, VECTORS>(p, row, column, ahead);
  }
}

template <Into MODE, class A> INLINE void multiply(const Product& p, A&& ahead) {
  int column = 0;
  if constexpr (LANES == 16) {
    for (; column + 64 <= p.columns; column += 64) product_strip<MODE, 6, 4>(p, 0, column, ahead);
  }
  constexpr int ROWS = LANES == 16 ? 10 : 5;
  for (; column < p.columns; column += 16) product_strip<MODE, ROWS, 16 / LANES>(p, 0, column, ahead);
}

// For callers whose sizes are not constants, where a copy of the code for each would gain nothing.
template <Into MODE> __attribute__((noinline)) void multiply_any(Product p) { multiply<MODE>(p, Ahead<0>{}); }
