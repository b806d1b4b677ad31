// Training and prediction. Each chunk goes forward and back on one thread, and adds its gradients to the step's in the
// order of the chunks, so that the number of threads changes no bit.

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
      float* const taps = call.workspace + carver.floats + thread * thread_floats;  // ThreadBuffers::taps
      if (unit.kind == DIRECT && !piece) prepare_mixers(unit, call.weights + unit.kernel, shared.units[index]);
      if (unit.kind == DIRECT || unit.kind == DEPTHWISE) return;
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
      ThreadBuffers own = buffers(thread);
      work(ChunkPass{call, shape, shared, own, first + chunk * CHUNK, smaller(CHUNK, count - chunk * CHUNK)}, chunk);
    });
  }

  // All the threads work on each wide unit in turn. Then the head and each narrow unit go to one thread each.
  void update(const float* rates, int64_t step) {
    const auto is_wide = [&](int index) {
      return shared.units[index].muon.size() > (shape.units[index].kind == BLOCK ? 2 : 6) * PANEL;
    };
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
