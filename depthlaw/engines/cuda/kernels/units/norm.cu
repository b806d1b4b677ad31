// A unit's norm, shortcut and ReLU. A channel has 16 threads for its images, `slots` times over for its strips.

struct Sums {
  float first, second;
};

struct NormThread {
  const Task& task;
  int image, slot, channel;
  bool exists;
  float* own;  // This is the chunk's arena, moved on to this thread's channel and image.

  INLINE explicit NormThread(const Task& task) : task(task) {
    Digits digits = {task.thread};
    image = digits.next(CHUNK), slot = digits.next(task.job.slots),
    channel = smaller(digits.rest, task.job.outputs - 1);
    exists = digits.rest == unsigned(channel), own = task.own + channel * task.job.positions * CHUNK + image;
  }
  INLINE bool leads() const { return exists && !image && !slot; }
  INLINE float terms() const { return float(task.count * task.job.positions); }
  INLINE float weight(Offset start) const { return task.shared[start + channel]; }
  INLINE float gain() const { return task.job.gain < 0 ? 1.f : weight(task.job.gain); }
  INLINE float& moment(int which) const { return task.own[task.job.moments + 2 * channel + which]; }

  // Finds two sums over the channel. `read(offset)` gives two values, with which `extend` extends the two chains.
  template <class Read, class Extend> INLINE Sums add_up(int length, Read read, Extend extend) const {
    __shared__ Sums chains[THREADS];
    const int positions = task.job.positions, slots = task.job.slots;
    Sums total = {};
    for (int round = 0; round < positions; round += slots * length) {
      Sums chain = {};
      for (int first = round + slot * length, end = smaller(positions, first + length); first < end; first += STRIP) {
        Sums values[STRIP];
        UNROLL for (int i = 0; i < STRIP; i++) values[i] = read(smaller(first + i, end - 1) * CHUNK);
        UNROLL for (int i = 0; i < STRIP; i++) {
          if (first + i < end) extend(values[i], chain);
        }
      }
      __syncthreads();
      chains[threadIdx.x] = chain;
      __syncthreads();
      for (int other = 0; other < slots; other++) {
        const Sums its = chains[threadIdx.x + (other - slot) * CHUNK];
        total.first += its.first, total.second += its.second;
      }
    }
    if (image >= task.count) total = {};
    return {tree_of_images(total.first), tree_of_images(total.second)};
  }

  // Calls `write(offset, read(offset))` at each of this thread's positions, with a strip's reads before its writes.
  template <class Read, class Write> INLINE void each_position(Read read, Write write) const {
    const int positions = task.job.positions;
    for (int first = slot * STRIP; exists && first < positions; first += task.job.slots * STRIP) {
      Sums values[STRIP];
      UNROLL for (int i = 0; i < STRIP; i++) values[i] = read(smaller(first + i, positions - 1) * CHUNK);
      UNROLL for (int i = 0; i < STRIP; i++) {
        if (first + i < positions) write((first + i) * CHUNK, values[i]);
      }
    }
  }
};

// `batch` is 0 in predicting.
KERNEL norm_forward(ARGUMENTS, int batch) {
  const Task task = TASK;
  const Job& job = task.job;
  const NormThread t(task);
  const float *const raw = t.own + job.raw, *const shortcut = t.own + job.shortcut;
  float mean = t.weight(job.mean), variance = t.weight(job.variance);
  if (batch) {
    const Sums sums = t.add_up(STRIP, [&](int at) { return Sums{raw[at], 0.f}; }, [](Sums x, Sums& chain) {
      chain = {chain.first + x.first, madd(x.first, x.first, chain.second)};
    });
    mean = sums.first, variance = sums.second, sums_to_moments(mean, variance, t.terms());
    if (t.leads()) t.moment(0) = mean, t.moment(1) = variance;
  }
  const NormFactors<float> factors(mean, variance, t.gain(), t.weight(job.bias));
  t.each_position([&](int at) { return Sums{raw[at], job.shortcut < 0 ? 0.f : shortcut[at]}; }, [&](int at, Sums x) {
    const float value = madd(x.first, factors.scale, factors.shift) + x.second;
    t.own[job.output + at] = job.relu ? relu(value) : value;
  });
}

// Writes the chunk's share of the step's moments, and its gradient of the bias.
INLINE void record_norm(const NormThread& t, float bias_gradient, int batch) {
  const Job& job = t.task.job;
  const float share = float(t.task.count) / float(batch);
  float* const to = t.task.own + t.channel;
  to[job.bias] = bias_gradient, to[job.mean] = share * t.moment(0), to[job.variance] = share * t.moment(1);
}

// Replaces the norm's input by its gradient. For a shortcut's sake, the gradient at the norm's output is stored too.
KERNEL norm_backward(ARGUMENTS, int batch) {
  const Task task = TASK;
  const Job& job = task.job;
  const NormThread t(task);
  const float mean = t.moment(0), variance = t.moment(1);
  const NormFactors<float> factors(mean, variance, t.gain(), t.weight(job.bias));
  const auto read = [&](int at) {
    const float raw = t.own[job.raw + at],
                passed = t.own[job.gradient + at] + (job.other < 0 ? 0.f : t.own[job.other + at]);
    const float output = !job.relu          ? 1.f
                         : job.shortcut < 0 ? madd(raw, factors.scale, factors.shift)
                                            : t.own[job.output + at];
    return Sums{raw, where_positive(output, passed)};
  };
  const Sums sums = t.add_up(STRIP, read, [&](Sums x, Sums& chain) {
    chain = {chain.first + x.second, madd(x.second, x.first - mean, chain.second)};
  });
  const NormSlopes<float> slopes(sums.first, sums.second, variance, factors.scale, t.terms());
  if (t.leads()) record_norm(t, sums.first, batch);
  if (t.leads() && job.gain >= 0) task.own[job.gain + t.channel] = slopes.gain_gradient;
  t.each_position(read, [&](int at, Sums x) {
    if (job.shortcut >= 0) t.own[job.gradient + at] = x.second;
    const float gradient = raw_gradient(x.first, x.second, mean, factors.scale, slopes.slope, slopes.offset);
    t.own[job.raw + at] = t.image < task.count ? gradient : 0.f;
  });
}

// A block's norm has one chain over all the positions, takes the variance about the mean, and overwrites its input.
KERNEL block_norm_forward(ARGUMENTS, int batch) {
  const Task task = TASK;
  const Job& job = task.job;
  const NormThread t(task);
  const auto read = [&](int at) { return Sums{t.own[job.raw + at], 0.f}; };
  float mean = t.weight(job.mean), variance = t.weight(job.variance);
  if (batch) {
    mean = t.add_up(job.positions, read, [](Sums x, Sums& chain) { chain.first += x.first; }).first / t.terms();
    const auto add_square = [&](Sums x, Sums& chain) {
      chain.first = madd(x.first - mean, x.first - mean, chain.first);
    };
    variance = t.add_up(job.positions, read, add_square).first / t.terms();
    if (t.leads()) t.moment(0) = mean, t.moment(1) = variance;
  }
  const float scale = inverse_deviation(variance, 1.f), bias = t.weight(job.bias);
  t.each_position(read, [&](int at, Sums x) {
    t.own[job.output + at] = relu(t.own[job.raw + at] = madd(x.first - mean, scale, bias));
  });
}

KERNEL block_norm_backward(ARGUMENTS, int batch) {
  const Task task = TASK;
  const Job& job = task.job;
  const NormThread t(task);
  const float bias = t.weight(job.bias), scale = t.image < task.count ? inverse_deviation(t.moment(1), 1.f) : 0.f;
  const auto read = [&](int at) {
    const float value = t.own[job.raw + at],
                passed = t.own[job.gradient + at] + (job.other < 0 ? 0.f : t.own[job.other + at]);
    return Sums{value - bias, where_positive(value, passed)};
  };
  const Sums sums = t.add_up(job.positions, read, [](Sums x, Sums& chain) {
    chain = {chain.first + x.second, madd(x.second, x.first, chain.second)};
  });
  if (t.leads()) record_norm(t, sums.first, batch);
  const float mean = sums.first / t.terms(), slope = -sums.second / t.terms();
  t.each_position(read, [&](int at, Sums x) { t.own[job.raw + at] = scale * madd(x.first, slope, x.second - mean); });
}
