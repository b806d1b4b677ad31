// Matrix products, a tile of 4 x 4 outputs to a thread. Each output is one chain of multiply-adds in ascending k, which
// a later call may extend.

// Extends chains[4][4] by a[4][depth] b[depth][4]. Rows of a are A_ROW apart, and only the first `rows` are read. Rows
// of b are WIDTH apart. RAGGED says that the depth may not be a multiple of 4.
template <int A_ROW, bool RAGGED>
INLINE void row_tile(Four* chains, const float* a, const float* b, int depth, int rows) {
  constexpr int AT_ONCE = WIDTH > SLAB ? 1 : 2;  // chains that last across slabs leave few registers for loading ahead
#pragma unroll AT_ONCE
  for (int k = 0; k < depth; k += 4) {
    Four left[4];
    UNROLL for (int r = 0; r < 4; r++) left[r] = load4(a + smaller(r, rows - 1) * A_ROW + k);
    UNROLL for (int j = 0; j < 4; j++) {
      if (RAGGED && k + j >= depth) break;
      Four right = load4(b + (k + j) * WIDTH);
      UNROLL for (int r = 0; r < 4; r++) {
        UNROLL for (int v = 0; v < 4; v++) chains[r].at[v] = madd(left[r].at[j], right.at[v], chains[r].at[v]);
      }
    }
  }
}

// Extends chains[4][4] by a[depth][4]' b[depth][4]. Rows of both are ROW apart.
template <int ROW> INLINE void column_tile(Four* chains, const float* a, const float* b, int depth) {
#pragma unroll 4
  for (int k = 0; k < depth; k++) {
    Four left = load4(a + k * ROW), right = load4(b + k * ROW);
    UNROLL for (int r = 0; r < 4; r++) {
      UNROLL for (int v = 0; v < 4; v++) chains[r].at[v] = madd(left.at[r], right.at[v], chains[r].at[v]);
    }
  }
}

// Stores the first `rows` rows of a tile, ROW apart.
template <int ROW> INLINE void store_tile(const Four* chains, float* to, int rows) {
  UNROLL for (int r = 0; r < 4; r++) {
    if (r < rows) *(Four*)(to + r * ROW) = chains[r];
  }
}
