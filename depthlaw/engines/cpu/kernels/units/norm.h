// The norm, the shortcut and the ReLU of every kind of unit but the block. They work on a few positions at a time, so
// that a convolution can call them while those are in the cache. The norm's input is never overwritten.

// A run of consecutive positions, in row-major order.
struct Span {
  int first, count;
  INLINE int end() const { return first + count; }
};

// Calls `visit(span)` for the positions from `first` to `end`, cut wherever a multiple of `length` falls.
template <class Visit> INLINE void each_span(int first, int end, int length, const Visit& visit) {
  for (int next; first < end; first = next) {
    next = smaller(end, first - first % length + length);
    visit(Span{first, next - first});
  }
}

// Adds up the first `count` lanes of each of some packs, as a tree. It reads and writes a multiple of LANES of them.
NOINLINE void add_up_images(const float* packs, int many, int count, float* sums) {
  for (ptrdiff_t at = 0; at < many; at += LANES) {
    Vec images[CHUNK];
    UNROLL for (int image = 0; image < CHUNK; image += LANES) {
      transpose([&](int i) LAMBDA { return load(packs + (at + i) * CHUNK + image); }, (float*)(images + image), LANES);
    }
    for (int image = count; image < CHUNK; image++) images[image] = Vec{};
    UNROLL for (int half = CHUNK / 2; half; half /= 2) {
      UNROLL for (int i = 0; i < half; i++) images[i] += images[i + half];
    }
    store(sums + at, images[0]);
  }
}

// Holds two sums over the positions for each channel and image. Each array has a pack for each channel.
struct StripSums {
  float *chains[2], *totals[2];

  void clear(int channels) const {
    for (float* total : totals) memset(total, 0, 4 * round_up(channels, 16) * CHUNK);
  }

  // Adds a span that lies within one strip. `extend(channel, offset in the pixel, first, second)` extends two chains.
  template <class Extend> INLINE void add(Span span, int positions, int channels, const Extend& extend) const {
    const StripSums sums = *this;
    const bool starts = span.first % STRIP == 0, ends = span.end() % STRIP == 0 || span.end() == positions;
    for (ptrdiff_t at = 0; at < channels * CHUNK; at += LANES) {
      Vec first = starts ? Vec{} : load(sums.chains[0] + at), second = starts ? Vec{} : load(sums.chains[1] + at);
      extend(size_t(at) / CHUNK, at, first, second);
      if (ends) {
        store(sums.totals[0] + at, load(sums.totals[0] + at) + first);
        store(sums.totals[1] + at, load(sums.totals[1] + at) + second);
      } else {
        store(sums.chains[0] + at, first), store(sums.chains[1] + at, second);
      }
    }
  }
};

// Each array has one float for each channel, padded to a multiple of 16. arithmetic.h says what they mean.
struct Norm {
  float *mean, *variance, *scale, *shift;
  float *slope, *offset, *bias_gradient, *gain_gradient;
};

// Calls `visit(offset)` for one vector at each of a span's positions, which are `pixel` floats apart.
template <class Visit> INLINE void along(int count, ptrdiff_t at, ptrdiff_t pixel, const Visit& visit) {
  for (; count >= 4; count -= 4) {
    UNROLL for (int i = 0; i < 4; i++, at += pixel) visit(at);
  }
#pragma GCC unroll 1
  for (; count > 0; count--, at += pixel) visit(at);
}

NOINLINE void add_moments(const Images& raw, Span span, const StripSums& sums) {
  const ptrdiff_t pixel = raw.pixel();
  const float* const z = raw.data + span.first * pixel;
  sums.add(span, raw.positions(), raw.channels, [&](size_t, ptrdiff_t start, Vec& sum, Vec& squares) LAMBDA {
    along(span.count, start, pixel, [&](ptrdiff_t at) LAMBDA {
      const Vec value = load(z + at);
      sum += value, squares = madd(value, value, squares);
    });
  });
}

// Finds the scale and the shift: in training from the sums over `count` images, and otherwise from the running moments.
NOINLINE void finish_moments(const Unit& unit, const float* weights, const StripSums* sums, int count, Norm norm) {
  if (sums) {
    add_up_images(sums->totals[0], unit.outputs, count, norm.mean);
    add_up_images(sums->totals[1], unit.outputs, count, norm.variance);
  }
  for (int c = 0; c < unit.outputs; c += LANES) {
    Vec mean = load(sums ? norm.mean + c : weights + unit.mean + c);
    Vec variance = load(sums ? norm.variance + c : weights + unit.variance + c);
    if (sums) sums_to_moments(mean, variance, float(count * unit.output_side * unit.output_side));
    const Vec gain = unit.gain < 0 ? splat<Vec>(1.f) : load(weights + unit.gain + c);
    const NormFactors<Vec> factors(mean, variance, gain, load(weights + unit.bias + c));
    store(norm.mean + c, mean), store(norm.variance + c, variance);
    store(norm.scale + c, factors.scale), store(norm.shift + c, factors.shift);
  }
}

enum class Shortcut { None, Plain, Relu };

// raw [span][channel] -> to, through the norm, any shortcut and any ReLU. All three pointers are at the span's start.
template <Shortcut SHORTCUT, bool RELU>
NOINLINE void activate(const float* raw, const float* shortcut, int count, int channels, const Norm& norm, float* to) {
  const float *const scales = norm.scale, *const shifts = norm.shift;
  for (size_t start = 0, pixel = size_t(channels) * CHUNK; start < pixel; start += LANES) {
    const Vec scale = splat<Vec>(scales[start / CHUNK]), shift = splat<Vec>(shifts[start / CHUNK]);
    along(count, start, pixel, [&](ptrdiff_t at) LAMBDA {
      Vec value = madd(load(raw + at), scale, shift);
      if (SHORTCUT != Shortcut::None)
        value += SHORTCUT == Shortcut::Relu ? relu(load(shortcut + at)) : load(shortcut + at);
      store(to + at, RELU ? relu(value) : value);
    });
  }
}

// Says how the backward pass learns where the ReLU let values through.
enum class Mask { None, FromRaw, FromOutput };

// Completes the gradient at a norm's output in place: adds that from the `other` reader, takes it back through the
// ReLU, and adds it to the norm's two sums. The pointers are at the first position.
template <bool OTHER, Mask MASK>
NOINLINE void settle_span(const Images& raw, const float* output, const float* other, Span span, const Norm& given,
                          const StripSums& sums, float* gradient) {
  const Norm norm = given;
  const ptrdiff_t pixel = raw.pixel(), first = span.first * pixel;
  const float* const z = raw.data;
  sums.add(span, raw.positions(), raw.channels, [&](size_t c, ptrdiff_t start, Vec& sum, Vec& products) LAMBDA {
    const Vec mean = splat<Vec>(norm.mean[c]), scale = splat<Vec>(norm.scale[c]), shift = splat<Vec>(norm.shift[c]);
    along(span.count, first + start, pixel, [&](ptrdiff_t at) LAMBDA {
      const Vec value = load(z + at);
      Vec passed = load(gradient + at);
      if (OTHER) passed += load(other + at);
      if (MASK == Mask::FromRaw) passed = where_positive(madd(value, scale, shift), passed);
      if (MASK == Mask::FromOutput) passed = where_positive(load(output + at), passed);
      if (OTHER || MASK != Mask::None) store(gradient + at, passed);
      sum += passed, products = madd(passed, value - mean, products);
    });
  });
}

NOINLINE void finish_gradient_sums(const Unit& unit, const StripSums& sums, int count, Norm norm) {
  add_up_images(sums.totals[0], unit.outputs, count, norm.bias_gradient);
  add_up_images(sums.totals[1], unit.outputs, count, norm.gain_gradient);
  for (int c = 0; c < unit.outputs; c += LANES) {
    const NormSlopes<Vec> slopes(load(norm.bias_gradient + c), load(norm.gain_gradient + c), load(norm.variance + c),
                                 load(norm.scale + c), float(count * unit.output_side * unit.output_side));
    store(norm.gain_gradient + c, slopes.gain_gradient);
    store(norm.slope + c, slopes.slope), store(norm.offset + c, slopes.offset);
  }
}

// gradient [span][channel], at the norm's output -> to, at its input. Lanes past the chunk's `images` get zero.
NOINLINE void norm_backward(const float* raw, const float* gradient, int count, int channels, int images,
                            const Norm& given, float* to) {
  const Norm norm = given;
#define LANE_NUMBER(lane) lane
  const Ints lanes = {EACH_LANE(LANE_NUMBER)};
  for (size_t start = 0, pixel = size_t(channels) * CHUNK; start < pixel; start += LANES) {
    const Ints used = lanes + int(start % CHUNK) < images;
    const auto of = [&](const float* values) LAMBDA { return used ? splat<Vec>(values[start / CHUNK]) : Vec{}; };
    const Vec mean = of(norm.mean), scale = of(norm.scale), slope = of(norm.slope), offset = of(norm.offset);
    along(count, start, pixel, [&](ptrdiff_t at) LAMBDA {
      store(to + at, raw_gradient(load(raw + at), load(gradient + at), mean, scale, slope, offset));
    });
  }
}
