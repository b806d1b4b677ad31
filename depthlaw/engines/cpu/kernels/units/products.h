// The products of a Winograd convolution, at all 36 points, for as many outputs as the registers hold.
// Each output is one chain of multiply-adds, so the size of the register tile changes no bit.

// A register tile is up to MOST_VECTORS vectors wide, and has up to most_rows(vectors) rows.
constexpr int MOST_VECTORS = LANES == 8 ? 2 : 4;
constexpr int most_rows(int vectors) {
  if (REGISTERS == 32) return vectors <= 2 ? 12 : 24 / vectors;
  return LANES == 8 ? 6 : 2;
}
constexpr int MOST_ROWS = most_rows(1), MOST_CHAINS = 24;
constexpr int PAIR = PARTS == 1 ? 2 : 1;  // A register tile of ChannelProducts spans this many tiles.

// Adds one term to each chain: `left(row)` times the vector at `right(vector)`.
template <int ROWS, int VECTORS, class Left, class Right>
INLINE void extend_chains(Vec (&chains)[ROWS][VECTORS], const Left& left, const Right& right) {
  Vec vectors[VECTORS];
  UNROLL for (int v = 0; v < VECTORS; v++) vectors[v] = load(right(v));
  UNROLL for (int r = 0; r < ROWS; r++) {
    Vec factor = left(r);
    if (VECTORS > 1) hold(factor);
    UNROLL for (int v = 0; v < VECTORS; v++) chains[r][v] = madd(factor, vectors[v], chains[r][v]);
  }
}

// Stores one point of the results, which are vectors in the order [vector][row][point].
template <int ROWS, int VECTORS> INLINE void store_chains(const Vec (&chains)[ROWS][VECTORS], float* results) {
  UNROLL for (int v = 0; v < VECTORS; v++) {
    UNROLL for (int r = 0; r < ROWS; r++) store(results + (v * ROWS + r) * POINTS * LANES, chains[r][v]);
  }
}

// Transformed tiles are packs in the order [tile][point][channel].
struct TilePoints {
  float* data;
  ptrdiff_t point, tile;  // These are the strides, in floats.

  // The strides are odd numbers of cache lines, so that the points do not compete for the same cache sets.
  static TilePoints of(float* data, int channels) {
    const ptrdiff_t point = (channels | 1) * CHUNK;
    return {data, point, POINTS * point + CHUNK};
  }
  INLINE TilePoints from(int first) const { return {data + first * tile, point, tile}; }
  INLINE TilePoints from_channel(int first, int lane = 0) const { return {data + first * CHUNK + lane, point, tile}; }
};

// Rows are output channels, vectors run through the packs of consecutive tiles, and a chain is over the inputs.
struct ChannelProducts {
  const float* kernel;  // [point][input][row]
  ptrdiff_t kernel_point;
  TilePoints tiles;
  int inputs;
  uint64_t points;  // Only the points whose bits are set are computed.

  template <int ROWS, int VECTORS> NOINLINE static void run(const ChannelProducts& operands, float* results) {
    const ChannelProducts p = operands;
    for (uint64_t points = p.points; points; points &= points - 1) {
      const int point = __builtin_ctzll(points);
      const float *left = p.kernel + point * p.kernel_point, *right = p.tiles.data + point * p.tiles.point;
      const auto vector = [&](int v) LAMBDA { return right + v / PARTS * p.tiles.tile + v % PARTS * LANES; };
      Vec chains[ROWS][VECTORS] = {};
      for (int remaining = p.inputs; remaining > 0; remaining--) {
        __builtin_prefetch(left + 1024);  // A wide kernel does not stay in the cache.
        extend_chains(chains, [&](int r) LAMBDA { return splat<Vec>(left[r]); }, vector);
        left += ROWS, right += CHUNK;
      }
      store_chains(chains, results + point * LANES);
    }
  }
};

// Rows are output channels, vectors run through the input channels, and a chain is over tiles and then images.
struct ImageProducts {
  TilePoints gradients;  // This starts at the first row's channel.
  const float* inputs;   // [point][tile][image][vector]
  ptrdiff_t inputs_point;
  const Tile *tiles, *end;

  template <int ROWS, int VECTORS> NOINLINE static void run(const ImageProducts& operands, float* results) {
    const ImageProducts p = operands;
    for (int point = 0; point < POINTS; point++) {
      const float *left = p.gradients.data + point * p.gradients.point, *right = p.inputs + point * p.inputs_point;
      Vec chains[ROWS][VECTORS] = {};
      for (const Tile* tile = p.tiles; tile < p.end;
           tile++, left += p.gradients.tile, right += CHUNK * VECTORS * LANES) {
        if (!(tile->points >> point & 1)) continue;
        UNROLL for (int r = 0; r < ROWS; r++) __builtin_prefetch(left + p.gradients.point + r * CHUNK);
#pragma GCC unroll 1
        for (int image = 0; image < CHUNK; image++) {
          const auto gradient = [&](int r) LAMBDA { return splat<Vec>(left[r * CHUNK + image]); };
          extend_chains(chains, gradient, [&](int v) LAMBDA { return right + (image * VECTORS + v) * LANES; });
        }
      }
      store_chains(chains, results + point * LANES);
    }
  }
};

// Rows are output channels, each vector is an input channel with images in its lanes, and a chain is over the tiles.
struct LaneProducts {
  TilePoints gradients, inputs;  // These start at the first row's and the first vector's channel.
  const Tile *tiles, *end;

  template <int ROWS, int VECTORS> NOINLINE static void run(const LaneProducts& operands, float* results) {
    const LaneProducts p = operands;
    for (int point = 0; point < POINTS; point++) {
      const float *left = p.gradients.data + point * p.gradients.point, *right = p.inputs.data + point * p.inputs.point;
      Vec chains[ROWS][VECTORS] = {};
      for (const Tile* tile = p.tiles; tile < p.end; tile++, left += p.gradients.tile, right += p.inputs.tile) {
        if (!(tile->points >> point & 1)) continue;
        extend_chains(
            chains, [&](int r) LAMBDA { return load(left + r * CHUNK); },
            [&](int v) LAMBDA { return right + v * CHUNK; });
      }
      store_chains(chains, results + point * LANES);
    }
  }
};

// Runs the code that was compiled for a register tile of this size. The vectors are a multiple of STEP.
template <int STEP, int VECTORS = MOST_VECTORS, int ROWS = most_rows(VECTORS), class Products>
INLINE void run_products(const Products& products, int rows, int vectors, float* results) {
  if constexpr (VECTORS > STEP && ROWS == most_rows(VECTORS)) {
    if (vectors < VECTORS) return run_products<STEP, VECTORS - STEP>(products, rows, vectors, results);
  }
  if constexpr (ROWS > 1) {
    if (rows < ROWS) return run_products<STEP, VECTORS, ROWS - 1>(products, rows, vectors, results);
  }
  Products::template run<ROWS, VECTORS>(products, results);
}
