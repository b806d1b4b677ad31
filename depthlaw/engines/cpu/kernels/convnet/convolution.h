// A 3 x 3 convolution with the max-pool that follows it, by Winograd's F(4 x 4, 3 x 3). It takes a band of a few tiles
// at a time, so that their points stay in the cache.

// Kernels are [out][column][row][in], with each output's row of weights padded with zeros to a multiple of 16.
INLINE ptrdiff_t kernel_row(const Block& block) { return round_up(9 * block.inputs, 16); }
INLINE int stored_tap(int row_major_tap) { return row_major_tap % 3 * 3 + row_major_tap / 3; }

constexpr int BAND = 4;  // A band has this many tiles, which fixes the order of the sums in a kernel's gradient.
constexpr int PAIR = PARTS == 1 ? 2 : 1;  // A register tile of ChannelProducts spans this many tiles.

struct Band {
  Tile tiles[BAND];
  int count;
  bool is_first;
};

// Calls `visit(band)` for each band of the tiles that cover the top left `covered` rows and columns.
template <class Visit>
INLINE void each_band(int side, int covered, const volatile int32_t* stop, const Visit& visit) {
  const int across = divide_up(covered, 4), tiles = across * across;
  for (int first = 0; first < tiles && !*stop; first += BAND) {
    Band band = {{}, smaller(BAND, tiles - first), first == 0};
    for (int i = 0; i < band.count; i++) band.tiles[i] = Tile(first + i, across, side);
    visit(band);
  }
}

// Holds a kernel at the 36 points. Its outputs are cut into strips that fit the registers.
struct KernelPoints {
  int inputs, outputs;
  int strips;
  ptrdiff_t point;  // This many floats lie between two points of a strip.
  float* data;      // [strip][point][input][output of the strip]

  KernelPoints() = default;
  KernelPoints(int inputs, int outputs) : inputs(inputs), outputs(outputs), data(nullptr) {
    // With few inputs the products are quick, and a small register tile keeps their results in the nearest cache.
    strips = divide_up(outputs, smaller(most_rows(PAIR * PARTS), inputs <= 4 ? 6 : MOST_ROWS));
    point = round_up(inputs * divide_up(outputs, strips), LANES);
  }
  ptrdiff_t floats() const { return strips * POINTS * point; }
  INLINE int first_output(int strip) const { return piece_start(outputs, strips, strip); }
  INLINE float* strip_data(int strip) const { return data + strip * POINTS * point; }
};

// prepare_strip gathers each tap's weights this far apart. It writes whole vectors, and so past their end.
INLINE ptrdiff_t tap_stride(ptrdiff_t point) { return point + LANES * (MOST_ROWS + 1); }

// Transforms one strip of a block's kernel. The backward pass takes it `turned` half a circle, with in and out
// swapped. `taps` is room for 9 times tap_stride floats. It reads up to a vector past the end of the kernel.
void prepare_strip(const Block& block, const float* kernel, bool turned, const KernelPoints& to, int strip,
                   float* taps) {
  const int first = to.first_output(strip), rows = to.first_output(strip + 1) - first, inputs = to.inputs;
  const ptrdiff_t row = kernel_row(block), stride = tap_stride(to.point);
  for (int tap = 0; tap < 9; tap++) {
    const float* from = kernel + stored_tap(turned ? 8 - tap : tap) * block.inputs + first * (turned ? 1 : row);
    float* gathered = taps + tap * stride;
    if (turned) {
      for (int input = 0; input < inputs; input++) {
        for (int at = 0; at < rows; at += LANES) store(gathered + input * rows + at, load(from + input * row + at));
      }
    } else if (rows <= LANES) {
      for (int input = 0; input < inputs; input += LANES) {
        const auto weights = [&](int i) LAMBDA { return load(from + smaller(i, rows - 1) * row + input); };
        transpose(weights, gathered + input * rows, rows);
      }
    } else {
      for (int input = 0; input < inputs; input++) {
        for (int i = 0; i < rows; i++) gathered[input * rows + i] = from[i * row + input];
      }
    }
  }
  for (ptrdiff_t at = 0; at < inputs * rows; at += LANES) {
    Vec values[9], points[POINTS];
    UNROLL for (int tap = 0; tap < 9; tap++) values[tap] = load(taps + tap * stride + at);
    winograd::kernel_points(values, points);
    float* data = to.strip_data(strip) + at;
    for (int point = 0; point < POINTS; point++, data += to.point) store(data, points[point]);
  }
}

// Holds one thread's room for the convolutions.
struct ConvolutionRoom {
  float* points;          // These are a band's TilePoints.
  float* spread;          // These are a band's inputs at the points, for the kernel's gradient.
  float* results;         // These are a register tile's results at every point.
  float* lane_sums;       // These are packs of weights' gradients, whose images are still to be added up.
  float* lines;           // gradient_by_patches keeps the lines of a row of windows here.
  int32_t* line_sources;  // This says where in the input each float of a line comes from.
  const float* zeros;     // This stands in for a pixel outside the images.
  float* discard;         // Outputs outside the images are written here.
  const volatile int32_t* stop;
};

// Multiplies the points of a band by a kernel, and writes its pooled outputs.
void convolve_band(const Band& band, const KernelPoints& kernel, TilePoints points, const Pool& pool,
                   const Images& output, const ConvolutionRoom& room) {
  const auto finish = pool.size == 1 ? tile_from_points<1> : pool.size == 2 ? tile_from_points<2> : tile_from_points<4>;
  TileOutputs outputs[BAND];
  for (int i = 0; i < band.count; i++) outputs[i] = {output, pool, band.tiles[i], room.discard};
  for (int strip = 0, channel = 0; strip < kernel.strips; strip++) {
    const int rows = kernel.first_output(strip + 1) - channel;
    const ptrdiff_t vector_results = rows * POINTS * LANES;
    const auto multiply = [&](int first, int tiles, uint64_t needed, float* results) {
      const ChannelProducts products = {kernel.strip_data(strip), kernel.point, points.from(first), kernel.inputs,
                                        needed};
      if (needed) run_products<PARTS, PAIR * PARTS>(products, rows, tiles * PARTS, results);
    };
    for (int first = 0; first < band.count; first += PAIR) {
      const int tiles = smaller(PAIR, band.count - first);
      const uint64_t shared = band.tiles[first].points & band.tiles[first + tiles - 1].points;
      multiply(first, tiles, shared, room.results);
      for (int i = 0; i < tiles; i++) {
        float* const results = room.results + i * PARTS * vector_results;
        multiply(first + i, 1, band.tiles[first + i].points & ~shared, results);
        for (int part = 0; part < PARTS; part++) {
          finish(results + part * vector_results, rows, outputs[first + i], channel * CHUNK + part * LANES);
        }
      }
    }
    channel += rows;
  }
}

// input [side][side][in] -> output [side / pool][side / pool][out], and the pool's winners.
template <Reading READING>
void convolution_forward(const Images& input, const KernelPoints& kernel, const Pool& pool, const Images& output,
                         const ConvolutionRoom& room) {
  const TilePoints points = TilePoints::of(room.points, input.channels);
  each_band(input.side, output.side * pool.size, room.stop, [&](const Band& band) LAMBDA {
    for (int i = 0; i < band.count; i++) {
      tile_to_points<READING>(input, pool, band.tiles[i], room.zeros, points.from(i));
    }
    convolve_band(band, kernel, points, pool, output, room);
  });
}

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

// The kernel's gradient puts the input channels in the lanes, 16 at a time. When only a few are left over, it is
// quicker to keep the images in the lanes for them. This counts those channels, and so fixes the order of their sums.
INLINE int leftover_inputs(const Block& block) {
  const int left = block.inputs % 16;
  return left <= (block.side > 4 ? 8 : 2) ? left : 0;
}

// These are the two factors of a kernel's gradient over one band.
struct GradientFactors {
  const Block& block;
  const Band& band;
  const Images& input;
  TilePoints gradients;  // These are the gradients at the convolution's output.
};

// Cuts `count` things into the fewest even pieces of at most `most`, and calls `visit(start, length)` for each.
template <class Visit> INLINE void each_piece(int count, int most, const Visit& visit) {
  for (int piece = 0, pieces = divide_up(count, most), start = 0; piece < pieces; piece++) {
    const int end = piece_start(count, pieces, piece + 1);
    visit(start, end - start);
    start = end;
  }
}

// Adds a band's share to a kernel's gradient, [out][column][row][in padded to 16], except for the leftover inputs.
void add_band_gradient(const GradientFactors& factors, float* gradient, const ConvolutionRoom& room) {
  const Band& band = factors.band;
  const ptrdiff_t width = round_up(factors.block.inputs, 16);
  const int all_vectors = divide_up(factors.block.inputs - leftover_inputs(factors.block), LANES);
  each_piece(all_vectors, MOST_VECTORS, [&](int start, int vectors) LAMBDA {
    const ptrdiff_t stride = spread_point_stride(band.count, vectors);
    for (int tile = 0; tile < band.count; tile++) {
      for (int v = 0; v < vectors; v++) {
        float* to = room.spread + (tile * CHUNK * vectors + v) * LANES;
        spread_tile_transposed({factors.input, band.tiles[tile], (start + v) * LANES, room.zeros}, to, stride,
                               vectors * LANES);
      }
    }
    each_piece(factors.block.outputs, most_rows(vectors), [&](int channel, int rows) LAMBDA {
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
  const int leftover = leftover_inputs(factors.block);
  const TilePoints spread = TilePoints::of(room.spread, leftover);
  for (int tile = 0; leftover && tile < band.count; tile++) {
    spread_tile({factors.input, band.tiles[tile], factors.block.inputs - leftover, room.zeros}, leftover,
                spread.from(tile));
  }
  each_piece(leftover, MOST_VECTORS, [&](int input, int vectors) LAMBDA {
    each_piece(factors.block.outputs, most_rows(vectors), [&](int channel, int rows) LAMBDA {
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
void finish_lane_sums(const Block& block, const float* sums, float* gradient) {
  const int leftover = leftover_inputs(block);
  for (int tap = 0; leftover && tap < 9 * block.outputs; tap++, gradient += round_up(block.inputs, 16)) {
    for (int input = block.inputs - leftover; input < block.inputs; input++, sums += CHUNK) {
      gradient[input] = tree<CHUNK>(sums);
    }
  }
}

// output_gradient [side / pool][side / pool][out] -> input_gradient [side][side][in], and the kernel's gradient.
// `input` is read through a ReLU, and its gradient is the one at that ReLU's output.
NOINLINE void convolution_backward(const Block& block, const Images& input, const KernelPoints& turned,
                                   const Pool& pool, const Images& output_gradient, const Images& input_gradient,
                                   float* kernel_gradient, const ConvolutionRoom& room) {
  const auto transform = pool.size == 1 ? tile_to_points<Reading::Plain> : tile_to_points<Reading::Unpooled>;
  const TilePoints points = TilePoints::of(room.points, block.outputs);
  each_band(input.side, input.side, room.stop, [&](const Band& band) LAMBDA {
    for (int i = 0; i < band.count; i++) transform(output_gradient, pool, band.tiles[i], room.zeros, points.from(i));
    convolve_band(band, turned, points, Pool{1, 0, 0, nullptr}, input_gradient, room);
    add_band_gradient({block, band, input, points}, kernel_gradient, room);
    add_band_lane_sums({block, band, input, points}, room);
  });
  finish_lane_sums(block, room.lane_sums, kernel_gradient);
}
