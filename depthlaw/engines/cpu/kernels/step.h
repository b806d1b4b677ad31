// A training step. The batch goes forward and back a chunk at a time, so that its activations stay in the cache.

template <int WIDTH, bool PADDED> struct Stack {
  const Shape s;
  const Call& call;
  float* const weights;
  Buffers b;
  float sums[2 * TOGETHER];

  explicit Stack(const Call& c) : s(c.shape), call(c), weights(c.weights), b(c.shape, c.workspace) {
    for (int c = 0; PADDED && c < s.channels; c++) {
      for (int y = 0; y < s.grid; y++) {
        for (int x = 0; x < s.grid; x++) {
          b.live[s.tiled ? (y * s.grid + x) * s.width + c : c * s.plane + y * (s.grid + 1) + x] = 1.f;
        }
      }
    }
  }

  ptrdiff_t kernel_at(ptrdiff_t layer) const { return layer ? s.first_kernel + (layer - 1) * s.kernel : 0; }
  ptrdiff_t image_at(ptrdiff_t layer, int image) const { return (layer * b.chunk + image) * s.slots; }
  const float* features() const { return s.pooled ? b.means : b.out + image_at(s.depth - 1, 0); }

  Norm norm(ptrdiff_t layer) const {
    float count = float(s.channels * s.grid * s.grid);
    return {weights + s.gains + layer * s.slots, weights + s.biases + layer * s.slots, b.live, s.slots, count};
  }

  void prepare_kernel(int layer, bool turned) {
    const float *kernel = weights + kernel_at(layer), outside = weights[s.outside + layer];
    const ptrdiff_t inputs = layer ? s.channels : s.inputs, width = s.width, channels = s.channels;
    float* prepared = (turned ? b.backward : b.forward) + layer * b.prepared;
    float* to = s.tiled && layer ? b.taps : prepared;
    for (int tap = 0; tap < 9; tap++) {
      for (ptrdiff_t i = 0; i < inputs; i++, to += width) {
        const float* from = turned ? kernel + (8 - tap) * inputs * width + i : kernel + (tap * inputs + i) * width;
        for (ptrdiff_t o = 0; o < channels; o++) to[o] = from[turned ? o * width : o] - outside;
      }
    }
    if (s.tiled && layer) kernel_to_points(s, b.taps, prepared);
  }

  // Takes the images [first, first + count) of the chunk, one group, through a layer.
  void layer_forward(int layer, int first, int count) {
    const float* kernel = b.forward + layer * b.prepared;
    const int positions = s.grid * s.grid;
    if (s.tiled && layer) {
      for (int i = 0; i < count; i++) {
        to_points<WIDTH, 6>(s, b.tiles, b.out + image_at(layer - 1, first + i), i, b.tiles.points + b.tiles.stride);
      }
      points_forward<WIDTH>(s, b.tiles, count, kernel, {b.z + image_at(layer, first), b.out + image_at(layer, first)});
    }
    for (int i = first; i < first + count; i++) {
      const float* in = layer ? b.out + image_at(layer - 1, i) : b.inputs + i * b.input;
      float* z = b.z + image_at(layer, i);
      if (!s.tiled) {
        planar_convolve(s, in, layer ? s.channels : s.inputs, kernel, b.live, z);
      } else if (layer) {
        from_points<WIDTH>(s, b.tiles, b.tiles.points, i - first, z);
      } else {
        multiply_any<Into::Replace>({in, 1, positions, kernel, z, positions, 9 * s.inputs, s.width});
      }
      const float* shortcut = s.residual && layer ? in : nullptr;
      b.moments[layer * b.chunk + i] = norm_forward<PADDED>(norm(layer), z, shortcut, b.out + image_at(layer, i));
    }
  }

  // Starts the backward pass of the norm for the images from `first` on, up to TOGETHER of the chunk's `images`.
  template <bool RESIDUAL> void start_norms(ptrdiff_t layer, int first, int images) {
    const int count = smaller(TOGETHER, images - first), each = count == TOGETHER ? TOGETHER : 1;
    auto start = count == TOGETHER ? norm_sums<PADDED, RESIDUAL, TOGETHER> : norm_sums<PADDED, RESIDUAL, 1>;
    for (int i = first; i < first + count; i += each) {
      NormErrors e = {b.errors + image_at(0, i), b.shortcuts + RESIDUAL * image_at(0, i),
                      b.gradient + s.gains + layer * s.slots, b.gradient + s.biases + layer * s.slots};
      const ptrdiff_t at = image_at(layer, i);
      start(norm(layer), b.moments + layer * b.chunk + i, b.z + at, b.out + at, e, sums + 2 * (i - first));
    }
  }

  // Takes the errors of the group that starts at `first`, among the chunk's `images`, from a layer's output to its
  // input, and extends the layer's gradients.
  void layer_backward(ptrdiff_t layer, int first, int images) {
    const int count = smaller(s.group, images - first);
    const float* turned = b.backward + layer * b.prepared;
    float* gradient = b.gradient + kernel_at(layer);
    const int positions = s.grid * s.grid;
    for (int i = first; i < first + count; i++) {
      const float* in = layer ? b.out + image_at(layer - 1, i) : b.inputs + i * b.input;
      float *errors = b.errors + image_at(0, i), *z = b.z + image_at(layer, i);
      if (i % TOGETHER == 0) s.residual ? start_norms<true>(layer, i, images) : start_norms<false>(layer, i, images);
      norm_backward<PADDED>(norm(layer), b.moments[layer * b.chunk + i], sums + 2 * (i % TOGETHER), z, errors);
      if (!s.tiled) {
        planar_gradient(s, in, layer ? s.channels : s.inputs, errors, gradient);
        if (!layer) continue;
        planar_convolve(s, errors, s.channels, turned, b.live, z);  // z has served, and is still in the cache
        memcpy(errors, z, 4 * s.slots);
      } else if (layer) {
        to_points<WIDTH, 6>(s, b.tiles, errors, i - first, b.tiles.points);
        to_points<WIDTH, 4>(s, b.tiles, in, i - first, b.tiles.other);
      } else {
        multiply_any<Into::Add>({in, positions, 1, errors, gradient, 9 * s.inputs, positions, s.width});
      }
    }
    if (s.tiled && layer) {
      const ptrdiff_t next = first + count < images || layer == 1 ? image_at(layer - 1, first + count)
                                                                  : image_at(layer - 2, 0);
      points_backward<WIDTH>(s, b.tiles, count, turned, b.at_points + layer * b.prepared,
                             {b.out + next, b.z + image_at(layer - 1, first)});
      for (int i = 0; i < count; i++) {
        from_points<WIDTH>(s, b.tiles, b.tiles.other, i, b.errors + image_at(0, first + i));
      }
    }
  }

  void forward(const int32_t* order, int images) {
    for (int i = 0; i < images; i++) {
      const float* image = call.images + ptrdiff_t(order[i]) * s.inputs * s.grid * s.grid;
      (s.tiled ? tiled_input : planar_input)(s, image, b.inputs + i * b.input);
    }
    for (int layer = 0; layer < s.depth && !*call.stop; layer++) {
      for (int first = 0; first < images; first += s.group) {
        layer_forward(layer, first, smaller(s.group, images - first));
      }
    }
    for (int i = 0; s.pooled && i < images; i++) pool(s, b.out + image_at(s.depth - 1, i), b.means + i * s.features);
    head_forward(s, weights, features(), images, b.lanes, b.logits);
  }

  void backward(int images) {
    head_backward(s, weights, features(), images, b.logits, b.gradient, s.pooled ? b.mean_errors : b.errors);
    for (int i = 0; s.pooled && i < images; i++) {
      unpool(s, b.mean_errors + i * s.features, b.live, b.errors + image_at(0, i));
    }
    if (s.residual) memset(b.shortcuts, 0, 4 * image_at(0, images));
    for (int layer = s.depth - 1; layer >= 0 && !*call.stop; layer--) {
      for (int first = 0; first < images; first += s.group) layer_backward(layer, first, images);
    }
  }

  // Finishes the gradient, takes Adam's step and clears the gradient.
  void update(const float* rates) {
    for (int layer = 0; layer < s.depth; layer++) {
      float* gradient = b.gradient + kernel_at(layer);
      if (s.tiled && layer) points_to_gradient(s, b.at_points + layer * b.prepared, gradient);
      if (s.learned) b.gradient[s.outside + layer] = -long_sum(gradient, layer ? s.kernel : s.first_kernel);
    }
    adam_steps(0, s.gains, rates + KERNEL_RATES);
    adam_steps(s.gains, s.head, rates + OTHER_RATES);
    adam_steps(s.head, s.head_bias, rates + HEAD_RATES);
    adam_steps(s.head_bias, s.outside, rates + OTHER_RATES);
    adam_steps(s.outside, s.size, rates + KERNEL_RATES);
  }

  void adam_steps(ptrdiff_t start, ptrdiff_t end, const float* rates) {
    const float constants[RATES] = {rates[0], rates[1], rates[2]};
    float *const w = weights, *const firsts = w + s.size, *const seconds = firsts + s.size, *const g = b.gradient;
    for (ptrdiff_t i = start; i < end; i += LANES) {
      Vec first = load(firsts + i), second = load(seconds + i);
      store(w + i, adam(load(w + i), load(g + i), first, second, constants));
      store(firsts + i, first);
      store(seconds + i, second);
      store(g + i, Vec{});
    }
  }

  void train() {
    const float* rates = call.rates;
    for (int start = 0; start < call.count && !*call.stop; start += call.batch, rates += STEP_RATES) {
      const int end = smaller(start + call.batch, call.count);
      for (int layer = 0; layer < s.depth; layer++) {
        prepare_kernel(layer, false);
        if (layer) prepare_kernel(layer, true);
      }
      for (int first = start; first < end && !*call.stop; first += b.chunk) {
        const int images = smaller(b.chunk, end - first);
        forward(call.order + first, images);
        for (ptrdiff_t i = 0; i < images; i++) {
          int label = call.labels[call.order[first + i]];
          softmax_gradient(b.logits + i * s.classes, s.classes, label, end - start, call.losses + 2 * (first + i));
        }
        backward(images);
      }
      update(rates);
    }
  }

  void predict() {
    for (int layer = 0; layer < s.depth; layer++) prepare_kernel(layer, false);
    for (int first = 0; first < call.count && !*call.stop; first += b.chunk) {
      const int images = smaller(b.chunk, call.count - first);
      forward(call.order + first, images);
      for (int i = 0; i < images; i++) call.guesses[first + i] = best_class(b.logits + i * s.classes, s.classes);
    }
  }
};

template <int WIDTH, bool PADDED> void run(const Call& call, bool training) {
  Stack<WIDTH, PADDED> stack(call);
  training ? stack.train() : stack.predict();
}

// The common widths get code with their strides built in.
void run_shape(const Call& call, bool training) {
  const Shape& s = call.shape;
  bool full = s.slots == s.channels * s.grid * s.grid;
  if (s.channels == 16) return full ? run<16, false>(call, training) : run<16, true>(call, training);
  if (s.channels == 64) return run<64, false>(call, training);
  return full ? run<0, false>(call, training) : run<0, true>(call, training);
}

size_t workspace_floats(const Shape& s) { return Buffers(s, nullptr).floats; }
void train(const Call& call) { run_shape(call, true); }
void predict(const Call& call) { run_shape(call, false); }
