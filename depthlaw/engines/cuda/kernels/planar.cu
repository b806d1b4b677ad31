// Direct convolution for few channels, a block to an image. Kernels are [tap][in][out].

// A tap above the first line would read the image before, so it is replaced by the zero that the CPU finds there.
INLINE float planar_tap(const float* plane, int at) { return at < 0 ? 0.f : plane[at]; }

// Calls `store(slot, value)` with each result.
template <int IN, class Store> INLINE void planar_convolve(const float* in, const float* kernel, const Store& store) {
  constexpr int OUTS = TILED ? 1 : CHANNELS;
  __shared__ float weights[TILED ? 1 : 9 * IN * OUTS];
  for (int i = threadIdx.x; i < 9 * IN * OUTS; i += THREADS) weights[i] = kernel[i];
  __syncthreads();
  ROLLED for (int p = threadIdx.x; p < POSITIONS; p += THREADS) {
    const int at = p / GRID * LINE + p % GRID;
    float chains[OUTS] = {};
    // Unrolled, this loop lets the compiler load the whole kernel into registers, of which there are too few.
    ROLLED for (int r = 0; r < 3; r++) {
      UNROLL for (int i = 0; i < IN; i++) {
        UNROLL for (int c = 0; c < 3; c++) {
          float value = planar_tap(in + i * PLANE, at + (r - 1) * LINE + c - 1);
          UNROLL for (int o = 0; o < OUTS; o++) {
            chains[o] = madd(value, weights[((3 * r + c) * IN + i) * OUTS + o], chains[o]);
          }
        }
      }
    }
    UNROLL for (int o = 0; o < OUTS; o++) store(o * PLANE + at, chains[o]);
  }
}

// One image's kernel gradient. PLANE_LANES threads take one row of taps of one input channel.
template <int IN> INLINE void planar_gradient(const float* in, const float* dz, float* gradient) {
  constexpr int OUTS = TILED ? 1 : CHANNELS;
  const int lane = threadIdx.x % PLANE_LANES;
  // Both halves of a warp must reach the shuffles, so an odd count of tasks repeats its last one.
  for (int turn = threadIdx.x / PLANE_LANES; turn < (3 * IN + 1) / 2 * 2; turn += THREADS / PLANE_LANES) {
    const int task = smaller(turn, 3 * IN - 1), i = task / 3, r = task % 3;
    float chains[3][OUTS] = {};
    for (int at = lane; at < GRID * LINE - 1; at += PLANE_LANES) {
      float values[3];
      UNROLL for (int c = 0; c < 3; c++) values[c] = planar_tap(in + i * PLANE, at + (r - 1) * LINE + c - 1);
      UNROLL for (int o = 0; o < OUTS; o++) {
        float error = dz[o * PLANE + at];
        UNROLL for (int c = 0; c < 3; c++) chains[c][o] = madd(values[c], error, chains[c][o]);
      }
    }
    UNROLL for (int c = 0; c < 3; c++) {
      UNROLL for (int o = 0; o < OUTS; o++) {
        float total = tree<PLANE_LANES>(chains[c][o]);
        if (!lane && turn == task) gradient[((3 * r + c) * IN + i) * OUTS + o] = total;
      }
    }
  }
}
