// The norm, shortcut and ReLU of one image, by a block. Each thread takes the slots that it adds in a long sum. Where
// those fit on the chip it holds them from one pass to the next, and otherwise each pass reads them again.

constexpr int SEGMENT = segment_length(SLOTS), TURNS = SEGMENT / SUM_LANES;
constexpr int IN_STAGING = TILED && TURNS > POINTS ? POINTS : 0;  // the turns of a large image that shared memory holds
// Before version 12.9, NVRTC spills registers when it holds an image that large, so there it is read again.
constexpr bool HELD = ON_CHIP && !(OLD_COMPILER && IN_STAGING);

INLINE float centred(float value, float mean, int slot) { return live(slot) ? value - mean : value; }

// Calls `visit(turn, slot)` for each of this thread's slots, in the order of its chain.
template <class Visit> INLINE void each_slot(const Visit& visit) {
  constexpr int AT_ONCE = HELD ? TURNS : 4;
  const int first = threadIdx.x / SUM_LANES * SEGMENT + threadIdx.x % SUM_LANES;
#pragma unroll AT_ONCE
  for (int turn = 0; turn < TURNS; turn++) {
    const int slot = first + turn * SUM_LANES;
    if (slot < SLOTS) visit(turn, slot);
  }
}

// One value for each of this thread's slots. The first STAGED lie in shared memory, where the convolution has finished
// with it, and the rest in registers. `compute(slot)` makes a value again where the image is too large to hold.
template <int STAGED, class Compute> struct Held {
  Compute compute;
  float values[HELD ? TURNS : 1];

  INLINE float& place(int turn) { return turn < STAGED ? staging()[turn * THREADS + threadIdx.x] : values[turn]; }
  INLINE float load(int turn, int slot) { return HELD ? place(turn) = compute(slot) : compute(slot); }
  INLINE float operator()(int turn, int slot) { return HELD ? place(turn) : compute(slot); }
};
template <int STAGED = 0, class Compute> INLINE Held<STAGED, Compute> hold(const Compute& compute) { return {compute}; }

// From z to out. `shortcut` is the layer's input, or null. `moments` gets the mean and the inverse deviation.
INLINE void norm_forward(const float* z, const float* __restrict__ gain, const float* __restrict__ bias,
                         const float* __restrict__ shortcut, float* __restrict__ out, float* moments) {
  auto image = hold<IN_STAGING>([=](int slot) { return z[slot]; });
  float total = 0.f, squares = 0.f;
  each_slot([&](int turn, int slot) { total += image.load(turn, slot); });
  join_chains<1>(&total);
  const float mean = total / VALUES;
  each_slot([&](int turn, int slot) {
    const float offset = centred(image(turn, slot), mean, slot);
    squares = madd(offset, offset, squares);
  });
  join_chains<1>(&squares);
  const float scale = inverse_deviation(squares, VALUES);
  if (threadIdx.x < 2) moments[threadIdx.x] = threadIdx.x ? scale : mean;
  each_slot([&](int turn, int slot) {
    const float y = madd(centred(image(turn, slot), mean, slot) * scale, gain[slot], bias[slot]);
    out[slot] = relu(RESIDUAL && shortcut ? y + shortcut[slot] : y);
  });
}

// Takes `errors` back through the ReLU in place, and then through the norm into dz. Without a shortcut, the ReLU's
// input is computed again from z, which spares reading `out`.
INLINE void norm_backward(const float* __restrict__ z, const float* __restrict__ gain, const float* __restrict__ bias,
                          const float* __restrict__ out, const float* moments, float* errors, float* dz) {
  const float mean = moments[0], scale = moments[1];
  auto normed = hold<IN_STAGING>([=](int slot) { return centred(z[slot], mean, slot) * scale; });
  auto scaled = hold([=](int slot) { return errors[slot] * gain[slot]; });
  float sums[2] = {};
  each_slot([&](int turn, int slot) {
    const float x = normed.load(turn, slot);
    errors[slot] = where_positive(RESIDUAL ? out[slot] : madd(x, gain[slot], bias[slot]), errors[slot]);
    const float error = scaled.load(turn, slot);
    sums[0] += error;
    sums[1] = madd(error, x, sums[1]);
  });
  join_chains<2>(sums);
  const float level = sums[0] / VALUES, slope = sums[1] / VALUES;
  each_slot([&](int turn, int slot) {
    dz[slot] = madd(-slope, normed(turn, slot), centred(scaled(turn, slot), level, slot)) * scale;
  });
}
