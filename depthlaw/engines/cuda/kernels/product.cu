// Matrix products, a tile of outputs to a thread. Each output is one chain of multiply-adds in ascending k, which a
// later call may extend.

// Extends chains[ROWS][4] by a[ROWS][depth] b[depth][4]. Rows of a are A_ROW apart, and rows of b are WIDTH apart. b
// comes from far away, so its rows are fetched AHEAD terms before they are used.
template <int ROWS, int A_ROW, int AHEAD, int AT_ONCE>
INLINE void row_tile(Four* chains, const float* a, const float* b, int depth) {
  Four coming[AHEAD];
  UNROLL for (int j = 0; j < AHEAD; j++) coming[j] = load4(b + j * WIDTH);
#pragma unroll AT_ONCE
  for (int first = 0; first < depth; first += AHEAD) {
    UNROLL for (int part = 0; part < AHEAD; part += 4) {
      const int k = first + part;
      Four right[4];
      UNROLL for (int j = 0; j < 4; j++) {
        right[j] = coming[part + j];
        if (first + AHEAD < depth) coming[part + j] = load4(b + (k + AHEAD + j) * WIDTH);
      }
      UNROLL for (int r = 0; r < ROWS; r++) {
        const Four left = load4(a + r * A_ROW + k);
        UNROLL for (int j = 0; j < 4; j++) {
          if (CHANNELS % AHEAD && k + j >= depth) break;
          UNROLL for (int v = 0; v < 4; v++) chains[r].at[v] = madd(left.at[j], right[j].at[v], chains[r].at[v]);
        }
      }
    }
  }
}

// Extends chains[4][4] by the product of a column of four with a row of four.
INLINE void outer_product(Four* chains, const Four& column, const Four& row) {
  UNROLL for (int r = 0; r < 4; r++) {
    UNROLL for (int v = 0; v < 4; v++) chains[r].at[v] = madd(column.at[r], row.at[v], chains[r].at[v]);
  }
}

// Stores the first `rows` rows of a tile, ROW apart.
template <int ROWS, int ROW> INLINE void store_tile(const Four* chains, float* to, int rows) {
  UNROLL for (int r = 0; r < ROWS; r++) {
    if (r < rows) store4(to + r * ROW, chains[r]);
  }
}
