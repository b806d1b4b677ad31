// Direct convolution for few channels, a block to an image. Kernels are [tap][in][out].

// The six values of a plane from `at + SHIFT` on, where `at` is a multiple of 4, by aligned loads.
template <int SHIFT> INLINE void load_six(const float* plane, int at, float* values) {
  constexpr int SKIPPED = SHIFT & 3, LOADS = (SKIPPED + 6 + 3) / 4;
  Four loaded[LOADS];
  UNROLL for (int n = 0; n < LOADS; n++) {
    const int offset = SHIFT - SKIPPED + 4 * n;
    loaded[n] = offset < 0 && at + offset < 0 ? Four{} : load4(plane + at + offset);  // as planar_tap does
  }
  UNROLL for (int v = 0; v < 6; v++) values[v] = loaded[(SKIPPED + v) / 4].at[(SKIPPED + v) % 4];
}

// Extends the chains of four consecutive places, in every output channel, by one row of the kernel.
template <int IN, int ROW> INLINE void kernel_row(Four* chains, const float* in, int at, const float* weights) {
  // Where a thread has several tasks, unrolling lets the compiler lift more weights into registers than there are.
  constexpr int AT_ONCE = GRID * LINE <= 4 * THREADS ? PLANAR_UNROLL : 1;
#pragma unroll AT_ONCE
  for (int i = 0; i < IN; i++) {
    float values[6];
    load_six<(ROW - 1) * LINE - 1>(in + i * PLANE, at, values);
    UNROLL for (int c = 0; c < 3; c++) {
      UNROLL for (int o = 0; o < CHANNELS; o++) {
        const float weight = weights[((3 * ROW + c) * IN + i) * CHANNELS + o];
        UNROLL for (int v = 0; v < 4; v++) chains[o].at[v] = madd(values[c + v], weight, chains[o].at[v]);
      }
    }
  }
}

// A thread takes four consecutive places of the plane.
template <int IN, class To> INLINE void planar_convolve(const float* in, const float* kernel, const To& results) {
  constexpr int WEIGHTS = 9 * IN * CHANNELS;
  __shared__ Four weights[(WEIGHTS + 3) / 4];
  share_out<(WEIGHTS + 3) / 4>([&](int i) { weights[i] = load4(kernel + 4 * i); });
  __syncthreads();
  share_out<(GRID * LINE + 3) / 4>([&](int task) {
    const int at = 4 * task;
    Four chains[CHANNELS] = {};
    kernel_row<IN, 0>(chains, in, at, (const float*)weights);
    kernel_row<IN, 1>(chains, in, at, (const float*)weights);
    kernel_row<IN, 2>(chains, in, at, (const float*)weights);
    UNROLL for (int o = 0; o < CHANNELS; o++) results.put(o * PLANE + at, chains[o]);
  });
}

template <class To> INLINE void first_convolve(const float* in, const float* kernel, const To& results) {
  planar_convolve<INPUTS>(in, kernel, results);
}

template <class To> INLINE void hidden_convolve(const float* in, int, const float* kernel, const To& results) {
  planar_convolve<CHANNELS>(in, kernel, results);
}

// Copies COUNT floats into shared memory, by a block, and returns the copy.
template <int COUNT> INLINE const float* stage(float* to, const float* from) {
  UNROLL for (int first = 0; first < COUNT; first += 4 * THREADS) {
    const int at = smaller(first + 4 * threadIdx.x, COUNT - 4);
    const Four values = load4(from + at);  // outside the branch, so that the loads overlap
    if (first + 4 * threadIdx.x < COUNT) store4(to + at, values);
  }
  return to;
}

// partials[image][tap][in][out]: each image's kernel gradient, a block to an image. PLANE_LANES threads take one row of
// taps of one input channel.
template <int IN> INLINE void planar_gradient(const float* in, const float* dz, float* partials) {
  dz += Offset(blockIdx.x) * SLOTS, partials += Offset(blockIdx.x) * 9 * IN * CHANNELS;
  if constexpr (GRADIENT_STAGED) {
    share_out<MARGIN>([](int at) { shared_floats()[SLOTS + at] = 0.f; });
    dz = stage<SLOTS>(shared_floats(), dz), in = stage<IN * PLANE>(shared_floats() + SLOTS + MARGIN, in);
    __syncthreads();
  }
  const int lane = threadIdx.x % PLANE_LANES;
  // Both halves of a warp must reach the shuffles, so an odd count of tasks repeats its last one.
  for (int turn = threadIdx.x / PLANE_LANES; turn < (3 * IN + 1) / 2 * 2; turn += THREADS / PLANE_LANES) {
    const int task = smaller(turn, 3 * IN - 1), i = task % IN, r = task / IN;
    const float* plane = in + i * PLANE;
    float chains[3][CHANNELS] = {};
#pragma unroll 4
    for (int at = lane; at < GRID * LINE - 1; at += PLANE_LANES) {
      float values[3];
      UNROLL for (int c = 0; c < 3; c++) {
        const int tap = at + (r - 1) * LINE + c - 1;
        values[c] = GRADIENT_STAGED ? plane[tap] : planar_tap(plane, tap);  // a staged plane follows zeros
      }
      UNROLL for (int o = 0; o < CHANNELS; o++) {
        const float error = dz[o * PLANE + at];
        UNROLL for (int c = 0; c < 3; c++) chains[c][o] = madd(values[c], error, chains[c][o]);
      }
    }
    UNROLL for (int c = 0; c < 3; c++) {
      UNROLL for (int o = 0; o < CHANNELS; o++) {
        const float total = tree<PLANE_LANES>(chains[c][o]);
        if (!lane && turn == task) partials[((3 * r + c) * IN + i) * CHANNELS + o] = total;
      }
    }
  }
}

BOUNDED_KERNEL(THREADS, LIGHT_BLOCKS)
first_gradients(Offset arena, int, const float* __restrict__ in, const float* __restrict__ dz,
                float* __restrict__ partials) {
  planar_gradient<INPUTS>(of_run(in, arena) + Offset(blockIdx.x) * INPUT, of_run(dz, arena), of_run(partials, arena));
}

BOUNDED_KERNEL(THREADS, LIGHT_BLOCKS)
hidden_gradients(Offset arena, int, const float* __restrict__ in, const float* __restrict__ dz,
                 float* __restrict__ partials) {
  planar_gradient<CHANNELS>(of_run(in, arena) + Offset(blockIdx.x) * SLOTS, of_run(dz, arena), of_run(partials, arena));
}
