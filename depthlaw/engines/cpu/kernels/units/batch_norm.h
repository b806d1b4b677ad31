// Batch norm over a chunk's images and all positions, with a bias and no gain. A sum is one chain over the positions
// for each image, and then a tree over the 16 images.

// Each array has one float for each channel.
struct NormValues {
  const float* bias;
  float *mean, *variance;
};

// Each array is room for one pixel: a pack for each channel.
struct NormRoom {
  float *first, *second, *scale, *bias;
};

INLINE void fill_pack(float* pack, float value) {
  UNROLL for (int i = 0; i < CHUNK; i += LANES) store(pack + i, splat<Vec>(value));
}

// Adds up the first `count` lanes of a pack, and clears the rest.
INLINE float sum_of_images(float* pack, int count) {
  for (int i = count; i < CHUNK; i++) pack[i] = 0.f;
  return tree<CHUNK>(pack);
}

// Calls `visit(offset in the images, offset in the pixel)` for each vector, position by position.
template <class Visit> INLINE void each_vector(const Images& images, const Visit& visit) {
  for (ptrdiff_t start = 0, pixel = images.pixel(), end = images.floats(); start < end; start += pixel) {
    for (ptrdiff_t at = 0; at < pixel; at += LANES) visit(start + at, at);
  }
}

// Finds each channel's mean and biased variance over the chunk's `count` images.
NOINLINE void measure_moments(const Images& images, int count, NormValues norm, NormRoom room) {
  const float *const x = images.data, terms = float(count * images.side * images.side);
  memset(room.first, 0, 4 * images.pixel()), memset(room.second, 0, 4 * images.pixel());
  each_vector(images,
              [&](ptrdiff_t i, ptrdiff_t at) LAMBDA { store(room.first + at, load(room.first + at) + load(x + i)); });
  for (int c = 0; c < images.channels; c++) {
    fill_pack(room.first + c * CHUNK, norm.mean[c] = sum_of_images(room.first + c * CHUNK, count) / terms);
  }
  each_vector(images, [&](ptrdiff_t i, ptrdiff_t at) LAMBDA {
    const Vec centred = load(x + i) - load(room.first + at);
    store(room.second + at, madd(centred, centred, load(room.second + at)));
  });
  for (int c = 0; c < images.channels; c++) norm.variance[c] = sum_of_images(room.second + c * CHUNK, count) / terms;
}

// images [side][side][channel] -> the same, in place, standardised by the given moments and with the bias added.
NOINLINE void batch_norm_forward(const Images& images, NormValues norm, NormRoom room) {
  float* const x = images.data;
  for (int c = 0; c < images.channels; c++) {
    fill_pack(room.first + c * CHUNK, norm.mean[c]);
    fill_pack(room.scale + c * CHUNK, inverse_deviation(norm.variance[c], 1.f));
    fill_pack(room.bias + c * CHUNK, norm.bias[c]);
  }
  each_vector(images, [&](ptrdiff_t i, ptrdiff_t at) LAMBDA {
    store(x + i, madd(load(x + i) - load(room.first + at), load(room.scale + at), load(room.bias + at)));
  });
}

// gradient [side][side][channel], at the output of the ReLU after the norm -> the same, in place, at the norm's
// input, and bias_gradient [channel]. `output` is what batch_norm_forward left. Spare lanes get a gradient of zero.
NOINLINE void batch_norm_backward(const Images& output, int count, NormValues norm, float* gradient,
                                  float* bias_gradient, NormRoom room) {
  const float *const y = output.data, terms = float(count * output.side * output.side);
  memset(room.first, 0, 4 * output.pixel()), memset(room.second, 0, 4 * output.pixel());
  for (int c = 0; c < output.channels; c++) fill_pack(room.bias + c * CHUNK, norm.bias[c]);
  each_vector(output, [&](ptrdiff_t i, ptrdiff_t at) LAMBDA {
    const Vec value = load(y + i), passed = where_positive(value, load(gradient + i));
    store(room.first + at, load(room.first + at) + passed);
    store(room.second + at, madd(passed, value - load(room.bias + at), load(room.second + at)));
  });
  for (int c = 0; c < output.channels; c++) {
    bias_gradient[c] = sum_of_images(room.first + c * CHUNK, count);
    fill_pack(room.first + c * CHUNK, bias_gradient[c] / terms);
    fill_pack(room.second + c * CHUNK, -sum_of_images(room.second + c * CHUNK, count) / terms);
    fill_pack(room.scale + c * CHUNK, inverse_deviation(norm.variance[c], 1.f));
    for (int i = count; i < CHUNK; i++) room.scale[c * CHUNK + i] = 0.f;
  }
  each_vector(output, [&](ptrdiff_t i, ptrdiff_t at) LAMBDA {
    const Vec value = load(y + i), centred = where_positive(value, load(gradient + i)) - load(room.first + at);
    store(gradient + i, load(room.scale + at) * madd(value - load(room.bias + at), load(room.second + at), centred));
  });
}
