// A 3 x 3 convolution with the max-pool that follows it, by Winograd's F(4 x 4, 3 x 3).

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

// A convolution calls `before(rows)` when it is about to read so many rows, and `after(rows)` when it has written so
// many. This stands for either where there is nothing to do.
struct Nothing {
  INLINE void operator()(int) const {}
};

// input [side][side][in] -> output [side / pool][side / pool][out], and the pool's winners.
template <Reading READING, class Before, class After>
void convolution_forward(const Images& input, const KernelPoints& kernel, const Pool& pool, const Images& output,
                         const ConvolutionRoom& room, const Before& before, const After& after) {
  const TilePoints points = TilePoints::of(room.points, input.channels);
  each_band(input.side, output.side * pool.size, room.stop, [&](const Band& band) LAMBDA {
    before(band.rows_read);
    for (int i = 0; i < band.count; i++) {
      tile_to_points<READING>(input, pool, band.tiles[i], room.zeros, points.from(i));
    }
    convolve_band(band, kernel, points, pool, output, room);
    after(band.rows_done);
  });
}

// output_gradient [side / pool][side / pool][out] -> input_gradient [side][side][in], and the kernel's gradient.
// `input` is read through a ReLU, and its gradient is the one at that ReLU's output.
template <class Before, class After>
NOINLINE void convolution_backward(const Unit& unit, const Images& input, const KernelPoints& turned,
                                   const Pool& pool, const Images& output_gradient, const Images& input_gradient,
                                   float* kernel_gradient, const ConvolutionRoom& room, const Before& before,
                                   const After& after) {
  const auto transform = pool.size == 1 ? tile_to_points<Reading::Plain> : tile_to_points<Reading::Unpooled>;
  const TilePoints points = TilePoints::of(room.points, unit.outputs);
  each_band(input.side, input.side, room.stop, [&](const Band& band) LAMBDA {
    before(band.rows_read);
    for (int i = 0; i < band.count; i++) transform(output_gradient, pool, band.tiles[i], room.zeros, points.from(i));
    convolve_band(band, turned, points, NO_POOL, input_gradient, room);
    add_band_gradient({unit, band, input, points}, kernel_gradient, room);
    add_band_lane_sums({unit, band, input, points}, room);
    after(band.rows_done);
  });
  finish_lane_sums(unit, room.lane_sums, kernel_gradient);
}
