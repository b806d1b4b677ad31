// A 3 x 3 convolution with the max-pool that follows it, by Winograd's F(4 x 4, 3 x 3). It takes a band of a few tiles
// at a time, so that their points stay in the cache.

// Kernels are [out][column][row][in], with each output's row of weights padded with zeros to a multiple of 16.
INLINE ptrdiff_t kernel_row(const Block& block) { return round_up(9 * block.inputs, 16); }
INLINE int stored_tap(int row_major_tap) { return row_major_tap % 3 * 3 + row_major_tap / 3; }

constexpr int BAND = 4;  // A band has this many tiles, which fixes the order of the sums in a kernel's gradient.

// Holds a kernel at the 36 points. Its outputs are cut into strips that fit the registers.
struct KernelPoints {
  int inputs, outputs;
  int together;  // The products take this many tiles at once.
  int strips;
  ptrdiff_t point;  // This many floats lie between two points of a strip.
  float* data;      // [strip][point][input][output of the strip]

  KernelPoints() = default;
  KernelPoints(int inputs, int outputs, int tiles) : inputs(inputs), outputs(outputs), data(nullptr) {
    // With few inputs the products are quick, and a small register tile keeps their results in the nearest cache.
    const bool few = inputs <= 4;
    together = smaller(tiles, larger(1, (few ? 2 : MOST_VECTORS) / PARTS));
    strips = divide_up(outputs, smaller(most_rows(together * PARTS), few ? 6 : MOST_CHAINS));
    point = round_up(inputs * divide_up(outputs, strips), LANES);
  }
  ptrdiff_t floats() const { return strips * POINTS * point; }
  INLINE int first_output(int strip) const { return piece_start(outputs, strips, strip); }
  INLINE float* strip_data(int strip) const { return data + strip * POINTS * point; }
};

// Transforms one strip of a block's kernel. The backward pass takes it `turned` half a circle, with in and out
// swapped. `taps` is room for 9 of the strip's points.
void prepare_strip(const Block& block, const float* kernel, bool turned, const KernelPoints& to, int strip,
                   float* taps) {
  const int first = to.first_output(strip), rows = to.first_output(strip + 1) - first;
  const ptrdiff_t input_step = turned ? kernel_row(block) : 1, output_step = turned ? 1 : kernel_row(block);
  for (int tap = 0; tap < 9; tap++) {
    const float* from = kernel + stored_tap(turned ? 8 - tap : tap) * block.inputs + first * output_step;
    for (ptrdiff_t row = 0; row < rows; row++, from += output_step) {
      float* column = taps + tap * to.point + row;
#pragma GCC unroll 4
      for (ptrdiff_t input = 0, end = to.inputs; input < end; input++) column[input * rows] = from[input * input_step];
    }
  }
  float* const data = to.strip_data(strip);
  for (ptrdiff_t at = 0, stride = to.point; at < to.inputs * rows; at += LANES) {
    Vec values[9], points[POINTS];
    UNROLL for (int tap = 0; tap < 9; tap++) values[tap] = load(taps + tap * stride + at);
    winograd::kernel_points(values, points);
    for (int point = 0; point < POINTS; point++) store(data + point * stride + at, points[point]);
  }
}

// One thread's room for the convolutions.
struct ConvolutionRoom {
  float* points;         // A band's TilePoints.
  float* spread;         // A band's inputs at the points, for the kernel's gradient.
  float* results;        // A register tile's results at every point.
  const float* zeros;    // A pixel outside the images.
  float* discard;        // The same, to write to.
  const volatile int32_t* stop;
};

// Multiplies the points of the tiles [first, first + count) by a kernel, and writes their pooled outputs.
void convolve_band(const KernelPoints& kernel, TilePoints points, int first, int count, int across, const Pool& pool,
                   const Images& output, const ConvolutionRoom& room) {
  const auto finish = pool.size == 1 ? tile_from_points<1> : pool.size == 2 ? tile_from_points<2> : tile_from_points<4>;
  TileOutputs outputs[BAND];
  for (int tile = 0; tile < count; tile++) outputs[tile] = {output, pool, Corner(first + tile, across), room.discard};
  for (int strip = 0, channel = 0; strip < kernel.strips; strip++) {
    const int rows = kernel.first_output(strip + 1) - channel;
    for (int tile = 0; tile < count; tile += kernel.together) {
      const int vectors = smaller(kernel.together, count - tile) * PARTS;
      const ChannelProducts products = {kernel.strip_data(strip), kernel.point, points.from(tile), kernel.inputs};
      run_products<PARTS>(products, rows, vectors, room.results);
      for (int v = 0; v < vectors; v++) {
        const float* results = room.results + v * rows * POINTS * LANES;
        finish(results, rows, outputs[tile + v / PARTS], channel * CHUNK + v % PARTS * LANES);
      }
    }
    channel += rows;
  }
}

// input [side][side][in] -> output [side / pool][side / pool][out], and the pool's winners.
template <Reading READING>
void convolution_forward(const Images& input, const KernelPoints& kernel, const Pool& pool, const Images& output,
                         const ConvolutionRoom& room) {
  const int across = divide_up(output.side * pool.size, 4), tiles = across * across;
  const int band = PARTS == 1 ? kernel.together : BAND;
  const TilePoints points = TilePoints::of(room.points, input.channels);
  for (int first = 0; first < tiles && !*room.stop; first += band) {
    const int count = smaller(band, tiles - first);
    for (int tile = 0; tile < count; tile++) {
      tile_to_points<READING>(input, pool, Corner(first + tile, across), room.zeros, points.from(tile));
    }
    convolve_band(kernel, points, first, count, across, pool, output, room);
  }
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

// Adds one band's share to a kernel's gradient, [out][column][row][in padded to a multiple of 16].
void add_band_gradient(const Images& input, TilePoints points, int outputs, int first, int count, int across,
                       float* gradient, const ConvolutionRoom& room) {
  const ptrdiff_t width = round_up(input.channels, 16);
  const int all_vectors = divide_up(input.channels, LANES), panels = divide_up(all_vectors, MOST_VECTORS);
  for (int panel = 0; panel < panels; panel++) {
    const int start = piece_start(all_vectors, panels, panel);
    const int vectors = piece_start(all_vectors, panels, panel + 1) - start;
    const ptrdiff_t stride = spread_point_stride(count, vectors);
    for (int tile = 0; tile < count; tile++) {
      for (int v = 0; v < vectors; v++) {
        tile_to_spread_points(input, Corner(first + tile, across), (start + v) * LANES, room.zeros,
                              room.spread + (tile * CHUNK * vectors + v) * LANES, stride, vectors * LANES);
      }
    }
    const int strips = divide_up(outputs, most_rows(vectors));
    for (int strip = 0, channel = 0; strip < strips; strip++) {
      const int rows = piece_start(outputs, strips, strip + 1) - channel;
      const ImageProducts products = {
          {points.data + channel * CHUNK, points.point, points.tile}, room.spread, stride, count};
      run_products<1>(products, rows, vectors, room.results);
      for (int v = 0; v < vectors; v++) {
        float* to = gradient + channel * 9 * width + (start + v) * LANES;
        gradient_from_points(room.results + v * rows * POINTS * LANES, rows, to, width, first > 0);
      }
      channel += rows;
    }
  }
}

// output_gradient [side / pool][side / pool][out] -> input_gradient [side][side][in], and the kernel's gradient.
// `input` is read through a ReLU, and its gradient is the one at that ReLU's output.
void convolution_backward(const Block& block, const Images& input, const KernelPoints& turned, const Pool& pool,
                          const Images& output_gradient, const Images& input_gradient, float* kernel_gradient,
                          const ConvolutionRoom& room) {
  const auto transform = pool.size == 1 ? tile_to_points<Reading::Plain> : tile_to_points<Reading::Unpooled>;
  const int across = divide_up(input.side, 4), tiles = across * across;
  const TilePoints points = TilePoints::of(room.points, block.outputs);
  for (int first = 0; first < tiles && !*room.stop; first += BAND) {
    const int count = smaller(BAND, tiles - first);
    for (int tile = 0; tile < count; tile++) {
      transform(output_gradient, pool, Corner(first + tile, across), room.zeros, points.from(tile));
    }
    convolve_band(turned, points, first, count, across, Pool{1, 0, 0, nullptr}, input_gradient, room);
    add_band_gradient(input, points, block.outputs, first, count, across, kernel_gradient, room);
  }
}
