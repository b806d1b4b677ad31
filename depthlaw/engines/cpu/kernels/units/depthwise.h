// A depthwise 3 x 3 convolution, whose kernel is [channel][row][column]. It takes a few positions of a row at a time.

constexpr int ROW_RUN = 4;

// Points to the pixels of 3 rows and some columns from (y, x) on, or to `outside` for those that the images lack.
template <int COLUMNS> struct Neighbours {
  float* pixels[3][COLUMNS];

  INLINE Neighbours(const Images& images, int y, int x, const float* outside) {
    UNROLL for (int i = 0; i < 3; i++) {
      UNROLL for (int j = 0; j < COLUMNS; j++) {
        pixels[i][j] = images.has(y + i, x + j) ? images.at(y + i, x + j) : const_cast<float*>(outside);
      }
    }
  }
};

template <int COUNT, int STRIDE>
NOINLINE void depthwise_run(const Images& input, int y, int x, const float* kernel, const float* zeros, float* to) {
  constexpr int COLUMNS = (COUNT - 1) * STRIDE + 3;
  const Neighbours<COLUMNS> window(input, y, x, zeros);
  for (size_t at = 0, pixel = input.pixel(); at < pixel; at += LANES) {
    const float* taps = kernel + at / CHUNK * 9;
    Vec chains[COUNT] = {};
    UNROLL for (int i = 0; i < 3; i++) {
      const Vec row[3] = {splat<Vec>(taps[3 * i]), splat<Vec>(taps[3 * i + 1]), splat<Vec>(taps[3 * i + 2])};
      UNROLL for (int j = 0; j < COLUMNS; j++) {
        Vec value = load(window.pixels[i][j] + at);
        hold(value);
        UNROLL for (int p = 0; p < COUNT; p++) {
          if (const int tap = j - p * STRIDE; tap >= 0 && tap < 3) chains[p] = madd(row[tap], value, chains[p]);
        }
      }
    }
    UNROLL for (int p = 0; p < COUNT; p++) store(to + p * pixel + at, chains[p]);
  }
}

// input [side][side][channel] -> to [span][channel].
NOINLINE void depthwise_forward(const Unit& unit, const Images& input, const float* kernel, Span span,
                                const float* zeros, float* to) {
  const int side = unit.output_side;
  for (int y = span.first / side, x = span.first % side, left = span.count; left > 0;) {
    const int count = smaller(ROW_RUN, smaller(left, side - x));
    with_size<ROW_RUN>(count, [&](auto run) LAMBDA {
      const auto convolve = unit.stride == 1 ? depthwise_run<run.value, 1> : depthwise_run<run.value, 2>;
      convolve(input, y * unit.stride - unit.edge, x * unit.stride - unit.edge, kernel, zeros, to);
    });
    to += count * input.pixel(), left -= count, x += count;
    if (x == side) x = 0, y++;
  }
}

// The factors of a depthwise backward pass, and its results. `lane_sums` are packs in the kernel's order.
struct DepthwiseBackward {
  Images input, output_gradient, input_gradient;
  const float *kernel, *zeros;
  float *lane_sums, *discard;

  // With a stride of 1, a run of inputs meets the same gradients for its own gradient and for the kernel's.
  template <int COUNT> NOINLINE void input_run(int y, int x) const {
    const Neighbours<COUNT + 2> window(output_gradient, y - 1, x - 1, zeros);
    const float *const from = input.at(y, x), *const weights = kernel;
    float *const to = input_gradient.at(y, x), *const all_sums = lane_sums;
    for (size_t at = 0, pixel = input.pixel(); at < pixel; at += LANES) {
      const float* taps = weights + at / CHUNK * 9;
      float* sums = all_sums + at / CHUNK * 9 * CHUNK + at % CHUNK;
      Vec chains[COUNT] = {}, values[COUNT];
      UNROLL for (int p = 0; p < COUNT; p++) values[p] = load(from + p * pixel + at);
      UNROLL for (int i = 0; i < 3; i++) {
        Vec row[3], row_sums[3];
        UNROLL for (int j = 0; j < 3; j++) row[j] = splat<Vec>(taps[8 - 3 * i - j]),
                                           row_sums[j] = load(sums + (8 - 3 * i - j) * CHUNK);
        UNROLL for (int j = 0; j < COUNT + 2; j++) {
          Vec gradient = load(window.pixels[i][j] + at);
          hold(gradient);
          UNROLL for (int p = 0; p < COUNT; p++) {
            if (j < p || j > p + 2) continue;
            chains[p] = madd(row[j - p], gradient, chains[p]),
            row_sums[j - p] = madd(gradient, values[p], row_sums[j - p]);
          }
        }
        UNROLL for (int j = 0; j < 3; j++) store(sums + (8 - 3 * i - j) * CHUNK, row_sums[j]);
      }
      UNROLL for (int p = 0; p < COUNT; p++) store(to + p * pixel + at, chains[p]);
    }
  }

  // With a stride of 2, a run of outputs extends the chains of the inputs in its windows, whose corner is (top, left).
  template <int COUNT> NOINLINE void output_run(int y, int x, int top, int left) const {
    constexpr int COLUMNS = 2 * COUNT + 1;
    const Neighbours<COLUMNS> window(input, top, left, zeros), targets(input_gradient, top, left, discard);
    const float *const from = output_gradient.at(y, x), *const weights = kernel;
    float* const all_sums = lane_sums;
    for (size_t at = 0, pixel = input.pixel(); at < pixel; at += LANES) {
      const float* taps = weights + at / CHUNK * 9;
      float* sums = all_sums + at / CHUNK * 9 * CHUNK + at % CHUNK;
      Vec gradients[COUNT];
      UNROLL for (int p = 0; p < COUNT; p++) gradients[p] = load(from + p * pixel + at);
      UNROLL for (int i = 0; i < 3; i++) {
        Vec row[3], row_sums[3];
        UNROLL for (int j = 0; j < 3; j++) row[j] = splat<Vec>(taps[3 * i + j]),
                                           row_sums[j] = load(sums + (3 * i + j) * CHUNK);
        UNROLL for (int j = 0; j < COLUMNS; j++) {
          // Only the first row and column of these windows can have been reached before.
          const bool is_begun = (i == 0 && y > 0) || (j == 0 && x > 0);
          Vec value = load(window.pixels[i][j] + at), chain = is_begun ? load(targets.pixels[i][j] + at) : Vec{};
          UNROLL for (int p = 0; p < COUNT; p++) {
            const int tap = j - 2 * p;
            if (tap < 0 || tap > 2) continue;
            chain = madd(row[tap], gradients[p], chain), row_sums[tap] = madd(gradients[p], value, row_sums[tap]);
          }
          store(targets.pixels[i][j] + at, chain);
        }
        UNROLL for (int j = 0; j < 3; j++) store(sums + (3 * i + j) * CHUNK, row_sums[j]);
      }
    }
  }

  // Takes one row of the output's gradient, and returns how many rows of the input's are then complete.
  int take_row(const Unit& unit, int y) const {
    each_piece(unit.output_side, ROW_RUN, [&](int x, int count) LAMBDA {
      with_size<ROW_RUN>(count, [&](auto run) LAMBDA {
        if (unit.stride == 1) input_run<run.value>(y, x);
        else output_run<run.value>(y, x, 2 * y - unit.edge, 2 * x - unit.edge);
      });
    });
    return y + 1 == unit.output_side ? unit.side : unit.stride == 1 ? y + 1 : 2 * y + 2 - unit.edge;
  }
};
