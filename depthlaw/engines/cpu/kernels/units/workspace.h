// Carves a call's workspace into the buffers that all threads share, followed by each thread's own.

// Hands out buffers that start on a cache line. With a null base it only measures.
struct Carver {
  float* base;
  size_t floats = 0;

  float* take(size_t count) {
    const size_t start = floats;
    floats += round_up(count, 16);
#ifdef __SANITIZE_ADDRESS__  // A gap after each buffer lets AddressSanitizer see an overrun.
    floats += 16;
    if (base) ASAN_POISON_MEMORY_REGION(base + floats - 16, 64);
#endif
    return base ? base + start : nullptr;
  }
};

// A unit's gradient is the kernel's, [out][row], and then three arrays over the channels: the bias's gradient, and
// the chunks' means and variances, each times its chunk's share of the batch.
struct GradientLayout {
  ptrdiff_t tap, row;  // These are the strides of the kernel's gradient.
  ptrdiff_t channels;  // Each of the three arrays has this many floats.
  ptrdiff_t bias_at;

  GradientLayout() = default;
  GradientLayout(const Unit& unit, bool first) {
    tap = first ? unit.inputs : round_up(unit.inputs, 16);
    row = first ? first_gradient_row(unit) : 9 * tap;
    channels = round_up(unit.outputs, 16), bias_at = unit.outputs * row;
  }
  ptrdiff_t floats() const { return bias_at + 3 * channels; }
};

// Holds the sum of the gradients of a step's chunks, which add to it in their order.
struct GradientSum {
  float* data;
  int chunks_added;
};

struct SharedUnit {
  KernelPoints forward, turned;
  GradientLayout layout;
  GradientSum gradient;
  MuonRoom muon;
};

INLINE Head head_of(const Net& shape, const float* weights) {
  const int features = shape.cells * shape.cells * shape.units[shape.depth - 1].outputs;
  return {features, shape.classes, round_up(shape.classes, 16), weights ? weights + shape.head : nullptr};
}

struct SharedBuffers {
  SharedUnit units[MOST_UNITS];
  GradientSum head_gradient;

  SharedBuffers(const Net& shape, Carver& carver) {
    for (int index = 0; index < shape.depth; index++) {
      const Unit& unit = shape.units[index];
      SharedUnit& shared = units[index];
      shared.forward = KernelPoints(unit.inputs, unit.outputs);
      shared.turned = KernelPoints(unit.outputs, unit.inputs);
      shared.forward.data = carver.take(shared.forward.floats());
      shared.turned.data = carver.take(index ? shared.turned.floats() : 0);
      shared.layout = GradientLayout(unit, index == 0);
      shared.gradient = {carver.take(shared.layout.floats()), 0};
      MuonRoom& muon = shared.muon = {unit.outputs, 9 * unit.inputs, nullptr, nullptr, nullptr};
      muon.update = carver.take(muon.update_floats());
      muon.transposed = carver.take(shape.muon * muon.update_floats());
      muon.squares = carver.take(shape.muon * 5 * muon.square_floats());
    }
    head_gradient = {carver.take(head_of(shape, nullptr).floats()), 0};
  }
};

// Holds what a unit's forward pass leaves for its backward pass.
struct Activations {
  Images output;  // This is the norm's output, before the ReLU.
  Pool pool;
  float *mean, *variance;
};

struct ThreadBuffers {
  Images input;  // This has a border of zeros.
  ColumnRun* column_runs;
  Activations units[MOST_UNITS];
  Images features;
  float *feature_gradient, *logit_packs, *logits;
  float* image_gradients[2];  // Units use these in turn.
  float* gradient;            // This is one chunk's gradient of one unit or of the head.
  float* taps;
  ConvolutionRoom convolution;
  NormRoom norm;

  ThreadBuffers(const Net& shape, const SharedBuffers& shared, Carver& carver, const volatile int32_t* stop) {
    const Unit& first = shape.units[0];
    const Head head = head_of(shape, nullptr);
    input = {nullptr, first.side, first.inputs, ptrdiff_t(first.side + 2) * first.inputs * CHUNK};
    if (float* bordered = carver.take((first.side + 2) * input.line)) input.data = bordered + input.offset(1, 1);
    column_runs = (ColumnRun*)carver.take(divide_up(first.side, LANES) * sizeof(ColumnRun) / 4);

    ptrdiff_t most_images[2] = {}, most_point = 0, most_lane_sums = 0;
    ptrdiff_t most_gradient = head.floats(), most_channels = first.inputs;
    const auto raise = [](ptrdiff_t& most, ptrdiff_t count) { most = count > most ? count : most; };
    for (int index = 0; index < shape.depth; index++) {
      const Unit& unit = shape.units[index];
      const int side = unit.side / unit.pool;
      Activations& kept = units[index];
      kept.output = {nullptr, side, unit.outputs, ptrdiff_t(side) * unit.outputs * CHUNK};
      // spread_tile_transposed reads up to LANES packs from the last channel on.
      kept.output.data = carver.take(kept.output.floats() + LANES * CHUNK);
      float* const winners = carver.take((unit.pool > 1) * kept.output.floats());
      kept.pool = {unit.pool, unit.pool, 1, winners};
      if (index == 0 && uses_patches(unit)) kept.pool = {unit.pool, line_floats(unit), patch_step(unit), winners};
      kept.mean = carver.take(unit.outputs), kept.variance = carver.take(unit.outputs);
      raise(most_images[index % 2], kept.output.floats());
      raise(most_gradient, shared.units[index].layout.floats());
      raise(most_point, shared.units[index].forward.point), raise(most_point, shared.units[index].turned.point);
      raise(most_lane_sums, ptrdiff_t(unit.outputs) * 9 * (index ? leftover_inputs(unit) : unit.inputs) * CHUNK);
      raise(most_channels, unit.outputs);
    }

    const int channels = shape.units[shape.depth - 1].outputs;
    features = {carver.take(head.features * ptrdiff_t(CHUNK)), shape.cells, channels,
                ptrdiff_t(shape.cells) * channels * CHUNK};
    feature_gradient = carver.take(features.floats());
    logit_packs = carver.take(head.width * CHUNK), logits = carver.take(head.width * CHUNK);
    for (int i = 0; i < 2; i++) image_gradients[i] = carver.take(most_images[i]);
    gradient = carver.take(most_gradient);
    taps = carver.take(9 * tap_stride(most_point));

    const ptrdiff_t pixel = round_up(most_channels, 16) * CHUNK;
    convolution.points = carver.take(BAND * TilePoints::of(nullptr, most_channels).tile);
    convolution.spread = carver.take(POINTS * spread_point_stride(BAND, MOST_VECTORS));
    convolution.lane_sums = carver.take(most_lane_sums);
    convolution.results = carver.take(MOST_CHAINS * POINTS * LANES);
    convolution.lines = carver.take(uses_patches(first) * (CHUNK * image_lines(first) + patch_piece(first)));
    convolution.line_sources = (int32_t*)carver.take(line_floats(first));
    convolution.zeros = carver.take(pixel), convolution.discard = carver.take(pixel), convolution.stop = stop;
    norm = {carver.take(pixel), carver.take(pixel), carver.take(pixel), carver.take(pixel)};
  }
};

size_t workspace_floats(const Net& shape, int threads) {
  Carver shared_part = {nullptr}, thread_part = {nullptr};
  ThreadBuffers(shape, SharedBuffers(shape, shared_part), thread_part, nullptr);
  return shared_part.floats + threads * thread_part.floats;
}
