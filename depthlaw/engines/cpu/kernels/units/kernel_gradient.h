// The gradient of the kernel of any convolution but the first, band by band.

// Transforms [row][point] vectors of a gradient to the taps of the kernel, which are `width` floats apart. The points
// belong to the turned kernel. Adds to the gradient if `adding`, and otherwise replaces it.
NOINLINE void gradient_from_points(const float* points, int rows, float* gradient, ptrdiff_t width, bool adding) {
  for (; rows > 0; rows--, points += POINTS * LANES, gradient += 9 * width) {
    Vec taps[9];
    winograd::kernel_gradient((const Vec*)points, taps);
    UNROLL for (int tap = 0; tap < 9; tap++) {
      float* to = gradient + stored_tap(8 - tap) * width;
      store(to, adding ? load(to) + taps[tap] : taps[tap]);
    }
  }
}

INLINE ptrdiff_t spread_point_stride(int tiles, int vectors) { return tiles * CHUNK * vectors * LANES + CHUNK; }

INLINE int leftover_inputs(const Unit& unit) { return leftover_inputs(unit.inputs, unit.side); }

// These are the two factors of a kernel's gradient over one band.
struct GradientFactors {
  const Unit& unit;
  const Band& band;
  const Images& input;
  TilePoints gradients;  // These are the gradients at the convolution's output.
};

// Adds a band's share to a kernel's gradient, [out][column][row][in padded to 16], except for the leftover inputs.
void add_band_gradient(const GradientFactors& factors, float* gradient, const ConvolutionRoom& room) {
  const Band& band = factors.band;
  const ptrdiff_t width = round_up(factors.unit.inputs, 16);
  const int all_vectors = divide_up(factors.unit.inputs - leftover_inputs(factors.unit), LANES);
  each_piece(all_vectors, MOST_VECTORS, [&](int start, int vectors) LAMBDA {
    const ptrdiff_t stride = spread_point_stride(band.count, vectors);
    for (int tile = 0; tile < band.count; tile++) {
      for (int v = 0; v < vectors; v++) {
        float* to = room.spread + (tile * CHUNK * vectors + v) * LANES;
        spread_tile_transposed({factors.input, band.tiles[tile], (start + v) * LANES, room.zeros}, to, stride,
                               vectors * LANES);
      }
    }
    each_piece(factors.unit.outputs, most_rows(vectors), [&](int channel, int rows) LAMBDA {
      const ImageProducts products = {factors.gradients.from_channel(channel), room.spread, stride, band.tiles,
                                      band.tiles + band.count};
      run_products<1>(products, rows, vectors, room.results);
      for (int v = 0; v < vectors; v++) {
        float* to = gradient + channel * 9 * width + (start + v) * LANES;
        gradient_from_points(room.results + v * rows * POINTS * LANES, rows, to, width, !band.is_first);
      }
    });
  });
}

// Adds a band's share to the lane sums, which are packs in the order [out][column][row][leftover input].
void add_band_lane_sums(const GradientFactors& factors, const ConvolutionRoom& room) {
  const Band& band = factors.band;
  const int leftover = leftover_inputs(factors.unit);
  const TilePoints spread = TilePoints::of(room.spread, leftover);
  for (int tile = 0; leftover && tile < band.count; tile++) {
    spread_tile({factors.input, band.tiles[tile], factors.unit.inputs - leftover, room.zeros}, leftover,
                spread.from(tile));
  }
  each_piece(leftover, MOST_VECTORS, [&](int input, int vectors) LAMBDA {
    each_piece(factors.unit.outputs, most_rows(vectors), [&](int channel, int rows) LAMBDA {
      for (int lane = 0; lane < CHUNK; lane += LANES) {
        const LaneProducts products = {factors.gradients.from_channel(channel, lane), spread.from_channel(input, lane),
                                       band.tiles, band.tiles + band.count};
        run_products<1>(products, rows, vectors, room.results);
        for (int v = 0; v < vectors; v++) {
          float* to = room.lane_sums + (ptrdiff_t(channel) * 9 * leftover + input + v) * CHUNK + lane;
          gradient_from_points(room.results + v * rows * POINTS * LANES, rows, to, leftover * CHUNK, !band.is_first);
        }
      }
    });
  });
}

// Adds up the images of each lane sum, which completes the kernel's gradient.
void finish_lane_sums(const Unit& unit, const float* sums, float* gradient) {
  const int leftover = leftover_inputs(unit);
  for (int tap = 0; leftover && tap < 9 * unit.outputs; tap++, gradient += round_up(unit.inputs, 16)) {
    for (int input = unit.inputs - leftover; input < unit.inputs; input++, sums += CHUNK) {
      gradient[input] = tree<CHUNK>(sums);
    }
  }
}
