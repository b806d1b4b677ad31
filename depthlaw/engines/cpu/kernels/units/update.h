// The optimizers' steps. A weight's first moment, or Muon's momentum, is `size` floats after it, and its second moment
// as far again.

void adam_steps(float* weights, ptrdiff_t size, const float* gradient, ptrdiff_t floats, const float* rates) {
  const float constants[RATES] = {rates[0], rates[1], rates[2]};
  for (ptrdiff_t at = 0; at < floats; at += LANES) {
    Vec first = load(weights + size + at), second = load(weights + 2 * size + at);
    store(weights + at, adam(load(weights + at), load(gradient + at), first, second, constants));
    store(weights + size + at, first), store(weights + 2 * size + at, second);
  }
}

// Moves the momentum on by one step, and replaces the gradient by Nesterov's update.
void momentum_steps(float* momentum, float* gradient, ptrdiff_t floats) {
  for (ptrdiff_t at = 0; at < floats; at += LANES) {
    const Vec now = load(gradient + at), moved = scaled_add(MUON_MOMENTUM, load(momentum + at), now);
    store(momentum + at, moved), store(gradient + at, scaled_add(MUON_MOMENTUM, moved, now));
  }
}

// Adds up the squares of a multiple of 16 floats, as 16 interleaved chains and a tree.
float sum_of_squares(const float* values, ptrdiff_t floats) {
  Vec chains[PARTS] = {};
  for (ptrdiff_t at = 0; at < floats; at += 16) {
    UNROLL for (int v = 0; v < PARTS; v++) {
      const Vec value = load(values + at + v * LANES);
      chains[v] = madd(value, value, chains[v]);
    }
  }
  return tree<16>((const float*)chains);
}

void update_kernel(const Net& shape, const Unit& unit, const SharedUnit& shared, float* weights,
                   const float* rates, Threads threads) {
  constexpr int PIECES = KERNEL_PIECES;
  float *const kernel = weights + unit.kernel, *const update = shared.muon.update, squares[PIECES] = {};
  const ptrdiff_t row = kernel_row(unit);
  const auto first_row = [&](int piece) { return piece_start(unit.outputs, PIECES, piece); };
  const GradientLayout& layout = shared.layout;
  const float* gradients = shared.gradient.data;
  if (layout.is_turned) {
    gradients = shared.muon.transposed;
    transpose_matrix(shared.gradient.data, layout.channels, row, layout.channels, shared.muon.transposed, row);
  }
  threads.each(PIECES, [&](int piece, int) {
    float total = 0.f;
    for (ptrdiff_t output = first_row(piece), end = first_row(piece + 1); output < end; output++) {
      const float* gradient = gradients + output * layout.row;
      const ptrdiff_t at = output * row;
      for (int tap = 0; tap < unit.size * unit.size; tap++) {
        memcpy(update + at + tap * unit.inputs, gradient + tap * layout.tap, 4 * unit.inputs);
      }
      if (shape.muon) {
        momentum_steps(kernel + shape.size + at, update + at, row), total += sum_of_squares(kernel + at, row);
      } else
        adam_steps(kernel + at, shape.size, update + at, row, rates);
    }
    squares[piece] = total;
  });
  if (!shape.muon) return;

  float* const direction = shared.gradient.data;  // The kernel's gradient has served, and is at least as large.
  const float rate = rates[0] * orthogonalise(shared.muon, direction, threads);
  const float kept = kept_by_muon(tree<PIECES>(squares), unit.outputs, rates);
  threads.each(PIECES, [&](int piece, int) {
    for (ptrdiff_t at = first_row(piece) * row, end = first_row(piece + 1) * row; at < end; at += LANES) {
      store(kernel + at, scaled_add(-rate, load(direction + at), kept * load(kernel + at)));
    }
  });
}

// Steps a unit's kernel, gain and bias, and moves its running moments towards those of step `step`, counted from 1.
void update_unit(const Net& shape, const Unit& unit, const SharedUnit& shared, float* weights,
                  const float* rates, int64_t step, Threads threads) {
  if (unit.kind == DEPTHWISE) {
    return adam_steps(weights + unit.kernel, shape.size, shared.gradient.data, shared.layout.floats(),
                      rates + OTHER_RATES);
  }
  update_kernel(shape, unit, shared, weights, rates + KERNEL_RATES, threads);
  const ptrdiff_t channels = shared.layout.channels;
  const float *bias_gradient = shared.gradient.data + shared.layout.bias_at, *moments = bias_gradient + channels;
  adam_steps(weights + unit.bias, shape.size, bias_gradient, channels, rates + OTHER_RATES);
  if (unit.gain >= 0)
    adam_steps(weights + unit.gain, shape.size, moments + 2 * channels, channels, rates + OTHER_RATES);
  for (int c = 0; c < unit.outputs; c++) {
    float &mean = weights[unit.mean + c], &variance = weights[unit.variance + c];
    mean = running_moment(mean, moments[c], step), variance = running_moment(variance, moments[channels + c], step);
  }
}

void update_head(const Net& shape, const float* gradient, float* weights, const float* rates) {
  const Head head = head_of(shape, weights);
  adam_steps(weights + shape.head, shape.size, gradient, head.bias_at(), rates + HEAD_RATES);
  adam_steps(weights + shape.head + head.bias_at(), shape.size, gradient + head.bias_at(), head.width,
             rates + OTHER_RATES);
}

// Lays out a direct convolution's kernel for its forward and its backward products.
void prepare_mixers(const Unit& unit, const float* kernel, const SharedUnit& shared) {
  const ptrdiff_t row = kernel_row(unit), rows = round_up(unit.outputs, 16);
  for (ptrdiff_t output = 0; output < rows; output += LANES) {
    for (ptrdiff_t term = 0; term < row; term += LANES) {
      const auto weights = [&](int i)
                               LAMBDA { return load(kernel + smaller(output + i, unit.outputs - 1) * row + term); };
      transpose(weights, shared.muon.transposed + term * rows + output, rows);
    }
  }
  shared.mixer.fill(shared.muon.transposed, rows);
  if (unit.source >= 0) shared.turned_mixer.fill(kernel, row);
}
