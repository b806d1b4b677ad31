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

#ifndef SPAN_PACKS
#define SPAN_PACKS 256
#endif
INLINE bool is_pointwise(const Unit& unit) { return unit.size == 1 && unit.stride == 1 && unit.source >= 0; }
INLINE bool has_own_raw(const Unit& unit) { return unit.kind == TILED || unit.kind == DIRECT; }

// A direct convolution takes as many positions at a time as keep its terms and outputs in the nearest cache.
INLINE int span_length(const Unit& unit) {
  const int packs = fan_in(unit) + unit.outputs;
  return packs <= SPAN_PACKS / 16 ? 16 : packs <= SPAN_PACKS / 8 ? 8 : 4;
}

// A unit's gradient is the kernel's, and then four arrays over the channels: the bias's gradient, the chunks' means
// and variances, each times its chunk's share of the batch, and the gain's gradient. A depthwise unit has no arrays.
struct GradientLayout {
  bool is_turned;      // The kernel's gradient is [term][channels] if this is set, and otherwise [out][row].
  ptrdiff_t tap, row;  // These are the strides of the kernel's gradient, once it is not turned.
  ptrdiff_t channels;  // Each of the four arrays has this many floats.
  ptrdiff_t bias_at;

  GradientLayout() = default;
  explicit GradientLayout(const Unit& unit) {
    is_turned = unit.kind == DIRECT && !terms_in_lanes(fan_in(unit), unit.outputs);
    tap = unit.kind == DIRECT || unit.source < 0 ? unit.inputs : round_up(unit.inputs, 16);
    row = unit.kind == DIRECT ? kernel_row(unit) : unit.source < 0 ? first_gradient_row(unit) : 9 * tap;
    channels = round_up(unit.outputs, 16), bias_at = (is_turned ? channels : unit.outputs) * row;
    if (unit.kind == DEPTHWISE) channels = 0, bias_at = round_up(9 * unit.outputs, 16);
  }
  ptrdiff_t floats() const { return bias_at + 4 * channels; }
};

// Holds the sum of the gradients of a step's chunks, which add to it in their order.
struct GradientSum {
  float* data;
  int chunks_added;
};

struct SharedUnit {
  KernelPoints forward, turned;
  Mixer mixer, turned_mixer;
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
      shared = {};
      shared.layout = GradientLayout(unit);
      shared.gradient = {carver.take(shared.layout.floats()), 0};
      if (unit.kind == DEPTHWISE) continue;
      if (unit.kind == DIRECT) {
        shared.mixer = Mixer(fan_in(unit), unit.outputs), shared.turned_mixer = Mixer(unit.outputs, fan_in(unit));
        shared.mixer.data = carver.take(shared.mixer.floats());
        shared.turned_mixer.data = carver.take(shared.mixer.floats());
      } else {
        shared.forward = KernelPoints(unit.inputs, unit.outputs),
        shared.turned = KernelPoints(unit.outputs, unit.inputs);
        shared.forward.data = carver.take(shared.forward.floats());
        shared.turned.data = carver.take(index ? shared.turned.floats() : 0);
      }
      MuonRoom& muon = shared.muon = {unit.outputs, fan_in(unit), nullptr, nullptr, nullptr};
      muon.update = carver.take(muon.update_floats());
      muon.transposed = carver.take((shape.muon || unit.kind == DIRECT) * (muon.update_floats() + LANES));
      muon.squares = carver.take(shape.muon * 5 * muon.square_floats());
    }
    head_gradient = {carver.take(head_of(shape, nullptr).floats()), 0};
  }
};

// Holds what a unit's forward pass leaves for its backward pass.
struct Activations {
  Images output;  // A block keeps its norm's output here, before the ReLU. Other units keep their own, if anything.
  Images raw;     // This is the norm's input, which a block does not keep.
  Pool pool;
  Norm norm;
  int written, settled;  // So many positions of the output, and of its gradient, are ready.
};

struct ThreadBuffers {
  float* taps;   // This comes first, so that a thread can find it without making the rest.
  Images input;  // This has a border of zeros.
  ColumnRun* column_runs;
  Activations units[MOST_UNITS];
  Images features;
  float *feature_gradient, *logit_packs, *logits;
  float* image_gradients[IMAGE_GRADIENTS];
  float* gradient;                        // This is one chunk's gradient of one unit or of the head.
  float *terms, *raw_gradients, *chains;  // A direct convolution keeps a span's two factors and their products here.
  ConvolutionRoom convolution;
  NormRoom norm;
  StripSums sums;

  ThreadBuffers(const Net& shape, const SharedBuffers& shared, Carver& carver, const volatile int32_t* stop) {
    constexpr int OVERRUN = LANES * CHUNK;  // Transposing reads up to LANES packs from the last channel on.
    const Unit& first = shape.units[0];
    const Head head = head_of(shape, nullptr);
    const auto raise = [](ptrdiff_t& most, ptrdiff_t count) { most = count > most ? count : most; };
    ptrdiff_t most_point = 0;
    for (int index = 0; index < shape.depth; index++) {
      raise(most_point, shared.units[index].forward.point), raise(most_point, shared.units[index].turned.point);
    }
    taps = carver.take(9 * tap_stride(most_point));
    input = {nullptr, first.side, first.inputs, ptrdiff_t(first.side + 2) * first.inputs * CHUNK};
    if (float* bordered = carver.take((first.side + 2) * input.line)) input.data = bordered + input.offset(1, 1);
    column_runs = (ColumnRun*)carver.take(divide_up(first.side, LANES) * sizeof(ColumnRun) / 4);

    ptrdiff_t most_images[IMAGE_GRADIENTS] = {}, most_lane_sums = 0, most_terms = 0;
    ptrdiff_t most_gradient = head.floats(), most_channels = first.inputs;
    for (int index = 0; index < shape.depth; index++) {
      const Unit& unit = shape.units[index];
      Activations& kept = units[index];
      kept.raw =
          kept.output = {nullptr, unit.output_side, unit.outputs, ptrdiff_t(unit.output_side) * unit.outputs * CHUNK};
      const ptrdiff_t floats = kept.output.floats(), channels = round_up(unit.outputs, 16);
      if (has_own_raw(unit)) kept.raw.data = carver.take(floats);
      if (unit.kept) kept.output.data = carver.take(floats + OVERRUN);
      float* const winners = carver.take((unit.pool > 1) * floats);
      kept.pool = {unit.pool, unit.pool, 1, winners};
      if (index == 0 && uses_patches(unit)) kept.pool = {unit.pool, line_floats(unit), patch_step(unit), winners};
      const auto take = [&] { return carver.take(channels); };
      kept.norm = {take(), take(), take(), take(), take(), take(), take(), take()};
      raise(most_images[unit.gradient], floats), raise(most_images[unit.raw_gradient], floats);
      if (index) raise(most_images[unit.input_gradient], units[unit.source].output.floats());
      raise(most_gradient, shared.units[index].layout.floats());
      raise(most_channels, unit.outputs);
      if (unit.kind == DIRECT) raise(most_terms, span_length(unit) * larger(fan_in(unit), unit.outputs));
      else if (unit.kind == DEPTHWISE) raise(most_lane_sums, round_up(9 * unit.outputs, 16));
      else raise(most_lane_sums, ptrdiff_t(unit.outputs) * 9 * (index ? leftover_inputs(unit) : unit.inputs));
    }

    const int channels = shape.units[shape.depth - 1].outputs;
    features = {carver.take(head.features * ptrdiff_t(CHUNK)), shape.cells, channels,
                ptrdiff_t(shape.cells) * channels * CHUNK};
    feature_gradient = carver.take(features.floats());
    logit_packs = carver.take(head.width * CHUNK), logits = carver.take(head.width * CHUNK);
    for (int i = 0; i < IMAGE_GRADIENTS; i++) image_gradients[i] = carver.take(most_images[i]);
    gradient = carver.take(most_gradient), chains = carver.take((most_terms > 0) * most_gradient);
    terms = carver.take(most_terms * CHUNK + OVERRUN), raw_gradients = carver.take(most_terms * CHUNK + OVERRUN);

    const ptrdiff_t pixel = round_up(most_channels, 16) * CHUNK;
    convolution.points = carver.take(BAND * TilePoints::of(nullptr, most_channels).tile);
    convolution.spread = carver.take(POINTS * spread_point_stride(BAND, MOST_VECTORS));
    convolution.lane_sums = carver.take(most_lane_sums * CHUNK);
    convolution.results = carver.take(MOST_CHAINS * POINTS * LANES);
    convolution.lines = carver.take(uses_patches(first) * (CHUNK * image_lines(first) + patch_piece(first)));
    convolution.line_sources = (int32_t*)carver.take(line_floats(first));
    convolution.zeros = carver.take(pixel), convolution.discard = carver.take(pixel), convolution.stop = stop;
    norm = {carver.take(pixel), carver.take(pixel), carver.take(pixel), carver.take(pixel)};
    sums = {{carver.take(pixel), carver.take(pixel)}, {carver.take(pixel), carver.take(pixel)}};
  }
};

size_t workspace_floats(const Net& shape, int threads) {
  Carver shared_part = {nullptr}, thread_part = {nullptr};
  ThreadBuffers(shape, SharedBuffers(shape, shared_part), thread_part, nullptr);
  return shared_part.floats + threads * thread_part.floats;
}
