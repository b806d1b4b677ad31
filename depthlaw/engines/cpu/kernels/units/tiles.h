// Winograd's transforms between images and the points of their 4 x 4 tiles. The ReLU before a convolution and the
// max-pool after it happen here too, so that neither the ReLU's output nor the pool's input is ever stored.

// A max-pool records which position of each window won, as `row * row_unit + column * column_unit` in the window.
struct Pool {
  int size;
  int row_unit, column_unit;
  float* winners;  // These are int32, laid out like the pool's output. A pool of size 1 has none.

  INLINE int code(int y, int x) const { return (y & (size - 1)) * row_unit + (x & (size - 1)) * column_unit; }
};

constexpr Pool NO_POOL = {1, 0, 0, nullptr};

// Applies a transform from SIDE values to 6 points down each column of a tile, and then along each row.
template <int SIDE, class Value>
INLINE void transform_tile(const Value& value, bool short_rows, bool short_columns, float* to, ptrdiff_t stride) {
  Vec half[6][SIDE];
  UNROLL for (int x = 0; x < SIDE; x++) {
    Vec column[SIDE], points[6];
    UNROLL for (int y = 0; y < SIDE; y++) column[y] = value(SIDE * y + x), hold(column[y]);
    to_axis_points<SIDE>(column, points, short_rows);
    UNROLL for (int i = 0; i < 6; i++) half[i][x] = points[i];
  }
  UNROLL for (int i = 0; i < 6; i++) {
    if (short_rows && (i == 3 || i == 4)) {
      to += 6 * stride;
      continue;
    }
    Vec points[6];
    to_axis_points<SIDE>(half[i], points, short_columns);
    UNROLL for (int j = 0; j < 6; j++, to += stride) store(to, points[j]);
    asm("" : "+r"(to));  // Otherwise the compiler keeps 36 addresses on the stack.
  }
}

enum class Reading {
  Plain,     // The images are read as they are.
  Relu,      // The images are read through a ReLU.
  Unpooled,  // The images are gradients at a pool's output, and each goes to the position that won its window.
};

// Transforms the 6 x 6 inputs of one tile. `zeros` stands in for each pixel outside the images.
template <Reading READING>
NOINLINE void tile_to_points(const Images images, const Pool pool, const Tile& tile, const float* zeros,
                             TilePoints to) {
  constexpr bool UNPOOLED = READING == Reading::Unpooled;
  const int shift = UNPOOLED ? __builtin_ctz(pool.size) : 0;
  const float *pixels[POINTS], *winners[POINTS];
  int codes[POINTS];
  // A row or a column outside the images has an offset so far below zero that any sum with it is negative.
  constexpr ptrdiff_t OUTSIDE = PTRDIFF_MIN / 2;
  ptrdiff_t columns[6];
  int column_codes[6];
  UNROLL for (int i = 0; i < 6; i++) {
    const int x = tile.x - 1 + i;
    columns[i] = images.has(0, x >> shift) ? images.offset(0, x >> shift) : OUTSIDE, column_codes[i] = pool.code(0, x);
  }
  for (int i = 0; i < POINTS; i += 6) {
    const int y = tile.y - 1 + i / 6, row_code = pool.code(y, 0);
    const ptrdiff_t row = images.has(y >> shift, 0) ? images.offset(y >> shift, 0) : OUTSIDE;
    UNROLL for (int j = 0; j < 6; j++) {
      const ptrdiff_t offset = row + columns[j];
      pixels[i + j] = offset < 0 ? zeros : images.data + offset;
      if (UNPOOLED) {
        winners[i + j] = offset < 0 ? zeros : pool.winners + offset, codes[i + j] = row_code + column_codes[j];
      }
    }
  }
  with_axes(tile, [&](bool short_rows, bool short_columns) LAMBDA {
    for (ptrdiff_t at = 0, end = images.pixel(); at < end; at += LANES) {
      const auto value = [&](int i) LAMBDA {
        const Vec read = load(pixels[i] + at);
        if constexpr (UNPOOLED) return (Ints)load(winners[i] + at) == codes[i] ? read : Vec{};
        else return READING == Reading::Relu ? relu(read) : read;
      };
      transform_tile<6>(value, short_rows, short_columns, to.data + at, to.point);
    }
  });
}

// Points to one channel at each of the 4 x 4 positions of a tile, or to zeros at those outside the images.
struct TileInputs {
  const Tile& tile;
  const float* packs[16];

  INLINE TileInputs(const Images& images, const Tile& tile, int channel, const float* zeros) : tile(tile) {
    UNROLL for (int i = 0; i < 16; i++) {
      const int y = tile.y + i / 4, x = tile.x + i % 4;
      packs[i] = images.has(y, x) ? images.at(y, x) + channel * CHUNK : zeros;
    }
  }
};

// Transforms `channels` channels of a tile, through a ReLU, for the kernel's gradient.
NOINLINE void spread_tile(const TileInputs& inputs, int channels, TilePoints to) {
  with_axes(inputs.tile, [&](bool short_rows, bool short_columns) LAMBDA {
    for (ptrdiff_t at = 0; at < channels * CHUNK; at += LANES) {
      const auto value = [&](int i) LAMBDA { return relu(load(inputs.packs[i] + at)); };
      transform_tile<4>(value, short_rows, short_columns, to.data + at, to.point);
    }
  });
}

// Does the same for LANES channels, and puts them in the lanes: `to[point * point_stride + image * image_stride]` is a
// vector. Lanes past the last channel hold values that mean nothing.
NOINLINE void spread_tile_transposed(const TileInputs& inputs, float* to, ptrdiff_t point_stride,
                                     ptrdiff_t image_stride) {
  Vec transposed[CHUNK][16];
  for (int i = 0; i < 16; i++) {
    for (int image = 0; image < CHUNK; image += LANES) {
      const float* packs = inputs.packs[i] + image;
      transpose([&](int c) LAMBDA { return relu(load(packs + c * CHUNK)); }, (float*)&transposed[image][i], 16 * LANES);
    }
  }
  with_axes(inputs.tile, [&](bool short_rows, bool short_columns) LAMBDA {
    for (int image = 0; image < CHUNK; image++) {
      const auto value = [&](int i) LAMBDA { return transposed[image][i]; };
      transform_tile<4>(value, short_rows, short_columns, to + image * image_stride, point_stride);
    }
  });
}

struct Candidate {
  Vec value;
  Ints code;
};

// A tie goes to the earlier candidate.
INLINE Candidate better(Candidate earlier, Candidate later) {
  const Ints wins = later.value > earlier.value;
  return {wins ? later.value : earlier.value, wins ? later.code : earlier.code};
}

// Says where the outputs of one tile go, once pooled. Those that fall outside the images go to `discard`.
struct TileOutputs {
  Tile tile;
  float *values[16], *winners[4];
  int codes[16];
  bool continues;  // An earlier tile has begun this tile's window, as happens in pools wider than 4.

  TileOutputs() = default;
  TileOutputs(const Images& images, const Pool& pool, const Tile& tile, float* discard) : tile(tile) {
    const int shift = __builtin_ctz(pool.size), across = larger(1, 4 >> shift);
    for (int row = 0, i = 0; row < across; row++) {
      for (int column = 0; column < across; column++, i++) {
        const int y = (tile.y >> shift) + row, x = (tile.x >> shift) + column;
        values[i] = images.has(y, x) ? images.at(y, x) : discard;
        if (shift) winners[i] = images.has(y, x) ? pool.winners + images.offset(y, x) : discard;
      }
    }
    for (int i = 0; shift && i < 16; i++) codes[i] = pool.code(tile.y + i / 4, tile.x + i % 4);
    continues = pool.code(tile.y, tile.x) != 0;
  }
};

// Transforms one vector at each point to outputs, along each row of the tile and then down each column, and pools
// them over windows of side WINDOW. They are stored `at` floats into their pixels.
template <int WINDOW>
INLINE void finish_outputs(const float* points, bool short_rows, bool short_columns, const TileOutputs& to,
                           ptrdiff_t at) {
  Vec half[4][6], outputs[4][4];  // Both are indexed by column first.
  UNROLL for (int i = 0; i < 6; i++) {
    Vec row[6], values[4];
    UNROLL for (int j = 0; j < 6; j++) row[j] = load(points + (6 * i + j) * LANES), hold(row[j]);
    from_axis_points(row, values, short_columns);
    UNROLL for (int x = 0; x < 4; x++) half[x][i] = values[x];
  }
  UNROLL for (int x = 0; x < 4; x++) from_axis_points(half[x], outputs[x], short_rows);
  const auto one = [&](int y, int x) LAMBDA {
    return Candidate{outputs[x][y], Ints{} + to.codes[y % WINDOW * 4 + x % WINDOW]};
  };
  const auto two = [&](int y, int x) LAMBDA { return better(one(y, x), one(y, x + 1)); };
  const auto four = [&](int y) LAMBDA { return better(two(y, 0), two(y, 2)); };
  const auto keep = [&](int i, Candidate best) LAMBDA {
    store(to.values[i] + at, best.value), store(to.winners[i] + at, (Vec)best.code);
  };
  if constexpr (WINDOW == 1) {
    UNROLL for (int i = 0; i < 16; i++) store(to.values[i] + at, outputs[i % 4][i / 4]);
  } else if constexpr (WINDOW == 2) {
    UNROLL for (int i = 0; i < 4; i++) keep(i, better(two(i / 2 * 2, i % 2 * 2), two(i / 2 * 2 + 1, i % 2 * 2)));
  } else {
    Candidate best = better(better(four(0), four(1)), better(four(2), four(3)));
    if (to.continues) {
      const Candidate other = {load(to.values[0] + at), (Ints)load(to.winners[0] + at)};
      const Ints first = other.code < best.code;
      best = better({first ? other.value : best.value, first ? other.code : best.code},
                    {first ? best.value : other.value, first ? best.code : other.code});
    }
    keep(0, best);
  }
}

// Does the same for [channel][point] vectors, of `channels` consecutive channels.
template <int WINDOW>
NOINLINE void tile_from_points(const float* points, int channels, const TileOutputs& to, ptrdiff_t at) {
  with_axes(to.tile, [&](bool short_rows, bool short_columns) LAMBDA {
    for (int c = 0; c < channels; c++) {
      finish_outputs<WINDOW>(points + c * POINTS * LANES, short_rows, short_columns, to, at + c * CHUNK);
    }
  });
}
