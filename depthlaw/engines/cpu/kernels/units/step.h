// Training and prediction. Each chunk goes forward and back on one thread, and adds its gradients to the step's in the
// order of the chunks, so that the number of threads changes no bit.

// Takes one chunk through the network, in the buffers of one thread.
struct ChunkPass {
  const UnitCall& call;
  const Net& shape;
  SharedBuffers& shared;
  const ThreadBuffers& own;
  int first, count;  // The chunk is these places of the call's order.

  // In training a norm uses the chunk's own moments, and otherwise the running ones.
  NormValues norm_values(int index, bool training) const {
    const Unit& unit = shape.units[index];
    if (training) return {call.weights + unit.bias, own.units[index].mean, own.units[index].variance};
    return {call.weights + unit.bias, call.weights + unit.mean, call.weights + unit.variance};
  }

  void forward(bool training) const {
    gather_images(call, first, count, own.input, own.column_runs);
    for (int index = 0; index < shape.depth && !*call.stop; index++) {
      const Activations& unit = own.units[index];
      const auto convolve = index ? convolution_forward<Reading::Relu> : convolution_forward<Reading::Plain>;
      const Images& input = index ? own.units[index - 1].output : own.input;
      convolve(input, shared.units[index].forward, unit.pool, unit.output, own.convolution);
      if (training) measure_moments(unit.output, count, norm_values(index, true), own.norm);
      batch_norm_forward(unit.output, norm_values(index, training), own.norm);
    }
    average_forward(own.units[shape.depth - 1].output, own.features);
    head_forward(head_of(shape, call.weights), own.features.data, own.logit_packs, own.logits);
  }

  // Replaces the logits by the gradient of the batch's mean loss, and records each image's loss.
  void take_loss(int batch) const {
    const ptrdiff_t width = head_of(shape, call.weights).width;
    for (ptrdiff_t image = 0; image < count; image++) {
      float* logits = own.logits + image * width;
      for (int k = 0; call.log_shares && k < shape.classes; k++) logits[k] += call.log_shares[k];
      const int label = call.labels[call.order[first + image]];
      smoothed_softmax_gradient(logits, shape.classes, label, batch, call.smoothing, call.losses + 2 * (first + image));
    }
    memset(own.logits + count * width, 0, 4 * (CHUNK - count) * width);
  }

  // Waits until the step's earlier chunks have added their gradients to the sum, and then adds this one's.
  NOINLINE void add_gradient(GradientSum& sum, ptrdiff_t floats, int chunk) const {
    wait_until([&] { return __atomic_load_n(&sum.chunks_added, __ATOMIC_ACQUIRE) == chunk || *call.stop; });
    if (*call.stop) return;
    if (chunk) add_scaled(sum.data, own.gradient, floats, 1.f);
    else memcpy(sum.data, own.gradient, 4 * floats);
    __atomic_store_n(&sum.chunks_added, chunk + 1, __ATOMIC_RELEASE);
  }

  Images output_gradient(int index) const { return own.units[index].output.stored_at(own.image_gradients[index % 2]); }

  void unit_backward(int index, int batch) const {
    const Unit& unit = shape.units[index];
    const Activations& kept = own.units[index];
    const GradientLayout& layout = shared.units[index].layout;
    const Images gradient = output_gradient(index);
    float *const bias_gradient = own.gradient + layout.bias_at, *const moments = bias_gradient + layout.channels;
    memset(bias_gradient, 0, 4 * 3 * layout.channels);
    const float share = float(count) / float(batch);
    for (int c = 0; c < unit.outputs; c++) {
      moments[c] = share * kept.mean[c], moments[layout.channels + c] = share * kept.variance[c];
    }
    batch_norm_backward(kept.output, count, norm_values(index, true), gradient.data, bias_gradient, own.norm);
    if (index) {
      convolution_backward(unit, own.units[index - 1].output, shared.units[index].turned, kept.pool, gradient,
                           output_gradient(index - 1), own.gradient, own.convolution);
    } else {
      first_convolution_backward(unit, own.input, kept.pool, gradient, own.gradient, own.convolution);
    }
  }

  // `chunk` is this chunk's place among those of a step of `batch` images.
  void backward(int chunk, int batch) const {
    const Head head = head_of(shape, call.weights);
    head_backward(head, own.features.data, own.logits, own.logit_packs, own.feature_gradient, own.gradient);
    add_gradient(shared.head_gradient, head.floats(), chunk);
    average_backward(own.features.stored_at(own.feature_gradient), output_gradient(shape.depth - 1));
    for (int index = shape.depth - 1; index >= 0 && !*call.stop; index--) {
      unit_backward(index, batch);
      add_gradient(shared.units[index].gradient, shared.units[index].layout.floats(), chunk);
    }
  }
};

struct Run {
  const UnitCall& call;
  const Net& shape;
  Carver carver;
  SharedBuffers shared;
  const size_t thread_floats;
  Team team;
  const Threads threads;

  explicit Run(const UnitCall& call)
      : call(call), shape(call.shape), carver{call.workspace}, shared(shape, carver),
        thread_floats(workspace_floats(shape, 1) - carver.floats), team(call.threads), threads{&team, call.stop} {}

  ThreadBuffers buffers(int thread) const {
    Carver own = {call.workspace + carver.floats + thread * thread_floats};
    return ThreadBuffers(shape, shared, own, call.stop);
  }

  void prepare_kernels(bool training) {
    constexpr int PIECES = 4;
    threads.each(shape.depth * PIECES, [&](int task, int thread) {
      const int index = shape.depth - 1 - task / PIECES, piece = task % PIECES;
      const Unit& unit = shape.units[index];
      float* const taps = buffers(thread).taps;
      for (int turned = 0; turned <= (training && index); turned++) {
        const KernelPoints& points = turned ? shared.units[index].turned : shared.units[index].forward;
        const int end = piece_start(points.strips, PIECES, piece + 1);
        for (int strip = piece_start(points.strips, PIECES, piece); strip < end; strip++) {
          prepare_strip(unit, call.weights + unit.kernel, turned, points, strip, taps);
        }
      }
    });
  }

  // Calls `work(pass, chunk)` for each chunk of the `count` images from place `first` of the order.
  template <class Work> void each_chunk(int first, int count, const Work& work) {
    threads.each(divide_up(count, CHUNK), [&](int chunk, int thread) {
      const ThreadBuffers own = buffers(thread);
      work(ChunkPass{call, shape, shared, own, first + chunk * CHUNK, smaller(CHUNK, count - chunk * CHUNK)}, chunk);
    });
  }

  // All the threads work on each wide unit in turn. Then the head and each narrow unit go to one thread each.
  void update(const float* rates, int64_t step) {
    const auto is_wide = [&](int index) { return shape.units[index].outputs > 2 * PANEL; };
    const auto update_one = [&](int index, Threads with) {
      update_unit(shape, shape.units[index], shared.units[index], call.weights, rates, step, with);
      shared.units[index].gradient.chunks_added = 0;
    };
    for (int index = 0; index < shape.depth; index++) {
      if (is_wide(index)) update_one(index, threads);
    }
    threads.each(shape.depth + 1, [&](int task, int) {
      const int index = shape.depth - 1 - task;
      if (index < 0) update_head(shape, shared.head_gradient.data, call.weights, rates);
      else if (!is_wide(index)) update_one(index, Threads{nullptr, call.stop});
    });
    shared.head_gradient.chunks_added = 0;
  }

  void train() {
    for (int first = 0, step = 0; first < call.count && !*call.stop; first += call.batch, step++) {
      const int batch = smaller(call.batch, call.count - first);
      prepare_kernels(true);
      each_chunk(first, batch, [&](const ChunkPass& pass, int chunk) {
        pass.forward(true);
        pass.take_loss(batch);
        pass.backward(chunk, batch);
      });
      update(call.rates + ptrdiff_t(step) * STEP_RATES, call.steps_taken + step + 1);
    }
  }

  void predict() {
    prepare_kernels(false);
    const ptrdiff_t width = head_of(shape, call.weights).width;
    each_chunk(0, call.count, [&](const ChunkPass& pass, int) {
      pass.forward(false);
      for (int image = 0; image < pass.count; image++) {
        call.guesses[pass.first + image] = best_class(pass.own.logits + image * width, shape.classes);
      }
    });
  }
};

void run(const UnitCall& call) { call.rates ? Run(call).train() : Run(call).predict(); }
