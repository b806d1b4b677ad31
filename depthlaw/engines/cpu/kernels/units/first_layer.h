// The backward pass of the first convolution, which needs only the kernel's gradient. It has too few inputs for
// Winograd to pay, so it multiplies each pooled output's gradient by the 3 x 3 pixels around the window's winner.

INLINE bool uses_patches(const Unit& first) { return first.pool > 2; }

// A run of windows along one row, for one input channel, one output channel and one vector of images.
struct WindowRun {
  const float* pixels;  // This is the pixel above and to the left of the first window.
  ptrdiff_t line, pixel;
  const float *gradients, *winners;
  ptrdiff_t pooled_pixel;
  int windows;
};

// Extends the 9 weights' chains, which are `tap` floats apart in `sums`. A winner's code is 2 * row + column.
template <int POOL> INLINE void extend_window_chains(WindowRun run, float* sums, ptrdiff_t tap) {
  Vec chains[3][3];  // These are indexed by column first, like a kernel.
  UNROLL for (int i = 0; i < 9; i++) chains[i / 3][i % 3] = load(sums + i * tap);
  for (ptrdiff_t at = 0, end = run.windows * run.pooled_pixel; at < end; at += run.pooled_pixel) {
    const Vec gradient = load(run.gradients + at);
    const Ints code = POOL == 2 ? (Ints)load(run.winners + at) : Ints{}, lower = code > 1, right = code << 31 < 0;
    const auto column = [&](int x, Vec* picked) LAMBDA {
      const float* top = run.pixels + x * run.pixel;
      Vec above = load(top);
      UNROLL for (int y = 0; y < 3; y++) {
        Vec below = POOL == 2 || y < 2 ? load(top + (y + 1) * run.line) : above;
        hold(below);
        picked[y] = lower ? below : above, above = below;
      }
    };
    Vec here[3], next[3];
    column(0, here);
    UNROLL for (int x = 0; x < 3; x++) {
      column(POOL == 2 || x < 2 ? x + 1 : x, next);
      UNROLL for (int y = 0; y < 3; y++) {
        chains[x][y] = madd(gradient, right ? next[y] : here[y], chains[x][y]), here[y] = next[y];
      }
    }
    run.pixels += POOL * run.pixel;
  }
  UNROLL for (int i = 0; i < 9; i++) store(sums + i * tap, chains[i / 3][i % 3]);
}

// Fills the lane sums, which are packs in the order [out][column][row][in], with one chain over the windows each.
template <int POOL>
NOINLINE void gradient_by_lanes(const Images& input, const Pool& pool, const Images& gradient,
                                const ConvolutionRoom& room) {
  constexpr int MOST_WINDOWS = 16;  // The pixels of so many stay in the nearest cache while each output reads them.
  const ptrdiff_t tap = input.pixel();
  memset(room.lane_sums, 0, 4 * gradient.channels * 9 * tap);
  for (int y = 0; y < gradient.side && !*room.stop; y++) {
    each_piece(gradient.side, MOST_WINDOWS, [&](int x, int windows) LAMBDA {
      for (ptrdiff_t output = 0; output < gradient.channels; output++) {
        for (ptrdiff_t at = 0; at < tap; at += LANES) {
          const ptrdiff_t pooled = gradient.offset(y, x) + output * CHUNK + at % CHUNK;
          const WindowRun run = {input.at(POOL * y - 1, POOL * x - 1) + at, input.line, tap, gradient.data + pooled,
                                 pool.winners + (POOL > 1) * pooled, gradient.pixel(), windows};
          extend_window_chains<POOL>(run, room.lane_sums + output * 9 * tap + at, tap);
        }
      }
    });
  }
}

// output_gradient [side / pool][side / pool][out] -> kernel_gradient [out][first_gradient_row]. `input` has a border
// of zeros.
void first_convolution_backward(const Unit& unit, const Images& input, const Pool& pool,
                                const Images& output_gradient, float* kernel_gradient, const ConvolutionRoom& room) {
  if (uses_patches(unit)) return gradient_by_patches(unit, input, pool, output_gradient, kernel_gradient, room);
  (unit.pool == 1 ? gradient_by_lanes<1> : gradient_by_lanes<2>)(input, pool, output_gradient, room);
  const float* sums = room.lane_sums;
  for (int output = 0; output < unit.outputs; output++, kernel_gradient += first_gradient_row(unit)) {
    for (int weight = 0; weight < 9 * unit.inputs; weight++, sums += CHUNK) {
      kernel_gradient[weight] = tree<CHUNK>(sums);
    }
  }
}
