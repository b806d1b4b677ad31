// The formulas and constants that the CPU and CUDA kernels of units share, beside those of arithmetic.h.

constexpr int CHUNK = 16;  // A norm takes this many images at a time.
constexpr int STRIP = 16;  // A sum over the positions starts a new chain after this many.
constexpr int BAND = 4;    // A Winograd kernel's gradient starts a new chain after this many tiles.

// These are the members of `Kind` in lowering.py.
constexpr int BLOCK = 0, TILED = 1, DIRECT = 2, DEPTHWISE = 3;

constexpr float MUON_MOMENTUM = .6f;
constexpr int NEWTON_SCHULZ_STEPS = 3, KERNEL_PIECES = 8;
constexpr float NEWTON_SCHULZ_A = 3.4445f, NEWTON_SCHULZ_B = -4.7750f, NEWTON_SCHULZ_C = 2.0315f;

// One training image's move, as model/moves.py describes it.
struct Move {
  int down, right, mirrored, top, left, erased, contrast, brightness;

  INLINE bool is_lit() const { return contrast || brightness; }
  INLINE float gain() const { return 1.f + float(contrast) / 1024.f; }
  INLINE float offset() const { return float(brightness) / 1024.f; }
};

// Gives the index that a line of `side` pixels has at `index` when it is reflected about its first and last pixels.
INLINE int reflect(int index, int side) { return index < 0 ? -index : index < side ? index : 2 * side - 2 - index; }

// Turns the sum of some terms and the sum of their squares into their mean and their biased variance.
template <class T> INLINE void sums_to_moments(T& first, T& second, float terms) {
  first = first / terms, second = relu(madd(-first, first, second / terms));
}

// A norm's output is its input times the scale, plus the shift, fused.
template <class T> struct NormFactors {
  T scale, shift;
  INLINE NormFactors(T mean, T variance, T gain, T bias)
      : scale(gain * (1.f / root(variance + 1e-5f))), shift(madd(-mean, scale, bias)) {}
};

// Is made from two sums: of the gradients at a norm's output, and of their products with its input less the mean.
template <class T> struct NormSlopes {
  T gain_gradient, slope, offset;
  INLINE NormSlopes(T sum, T products, T variance, T scale, float terms) {
    const T inverse = 1.f / root(variance + 1e-5f);
    gain_gradient = products * inverse;
    slope = -(scale * (gain_gradient / terms * inverse)), offset = -(scale * (sum / terms));
  }
};

// Gives the gradient at a norm's input from that at its output.
template <class T> INLINE T raw_gradient(T raw, T gradient, T mean, T scale, T slope, T offset) {
  return madd(slope, raw - mean, madd(scale, gradient, offset));
}

// Cell i of the head's `cells` along a side covers [start, end), as in PyTorch's adaptive average pool.
struct Cell {
  int start, end;
  INLINE Cell(int i, int cells, int side) : start(i * side / cells), end(((i + 1) * side + cells - 1) / cells) {}
};

// Does what softmax_gradient does, for a target that spreads the share `smoothing` evenly over all the classes.
INLINE void smoothed_softmax_gradient(float* logits, int classes, int label, int batch, float smoothing, float* loss) {
  float below_label = 0.f;
  for (int k = 0; k < classes; k++) below_label += logits[label] - logits[k];
  softmax_gradient(logits, classes, label, batch, loss);
  if (smoothing == 0.f) return;
  const float each = smoothing / float(classes);
  loss[1] += each * below_label;
  for (int k = 0; k < classes; k++) logits[k] += ((k == label ? smoothing : 0.f) - each) / float(batch);
}

// Moves a running moment towards that of step `step`, counted from 1.
INLINE float running_moment(float running, float moment, long long step) {
  const float share = step < 10 ? 1.f / float(step) : .1f;
  return madd(share, moment, (1.f - share) * running);
}

// Gives the factor by which Muon rescales and decays a kernel, whose squares add up to `squares`.
INLINE float kept_by_muon(float squares, int outputs, const float* rates) {
  const float norm = root(squares), rescale = root(float(outputs)) / (norm == 0.f ? 1.f : norm);
  return madd(rates[2], rescale, rescale);
}

// An axis of a Winograd tile is short if it has only 1 or 2 outputs inside the image.
// These do what winograd::input, spread and output do, for a short axis. They leave the points B and -B at zero.
template <class T> INLINE void short_input(const T* x, T* out) {
  using namespace winograd;
  out[0] = scaled_add(A2 * B2, x[0], -B2 * x[2]);
  out[1] = (A2 - B2) * scaled_add(A, x[1], x[2]);
  out[2] = (A2 - B2) * scaled_add(-A, x[1], x[2]);
  out[3] = out[4] = T{};
  out[5] = scaled_add(-A2, x[1], x[3]);
}

template <class T> INLINE void short_spread(const T* y, T* out) {
  out[0] = y[0];
  out[1] = scaled_add(winograd::A, y[1], y[0]);
  out[2] = scaled_add(-winograd::A, y[1], y[0]);
  out[3] = out[4] = T{};
  out[5] = y[1];
}

template <class T> INLINE void short_output(const T* m, T* out) {
  out[0] = m[0] + (m[1] + m[2]);
  out[1] = scaled_add(winograd::A, m[1] - m[2], m[5]);
  out[2] = out[3] = T{};
}

// Transforms SIDE values to 6 points along one axis. SIDE is 6 for a tile's inputs, and 4 for values to spread.
template <int SIDE, class T> INLINE void to_axis_points(const T* values, T* points, bool is_short) {
  if constexpr (SIDE == 6) is_short ? short_input(values, points) : winograd::input(values, points);
  else is_short ? short_spread(values, points) : winograd::spread(values, points);
}

template <class T> INLINE void from_axis_points(const T* points, T* outputs, bool is_short) {
  is_short ? short_output(points, outputs) : winograd::output(points, outputs);
}

// Kernels are stored by column and then row. This gives the place of a tap that is counted by row and then column.
INLINE int stored_tap(int row_major_tap) { return row_major_tap % 3 * 3 + row_major_tap / 3; }

// A Winograd kernel's gradient has the input channels in a CPU's lanes, 16 at a time. When only a few are left over, it
// is quicker to keep the images in the lanes for them. This counts those channels, and so fixes the order of their
// sums.
INLINE int leftover_inputs(int inputs, int side) { return inputs % 16 <= (side > 4 ? 8 : 2) ? inputs % 16 : 0; }
