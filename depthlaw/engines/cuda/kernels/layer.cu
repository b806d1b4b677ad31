// A layer's kernels. In layer_forward and layer_backward a block takes BLOCK_IMAGES consecutive images, which is one
// unless several are needed to fill a slab of tiles. No shape changes how much shared memory a tiled layer takes.

// `clock` is the step within the epoch. The image is order[*clock * batch + first + blockIdx.x], where each run has
// its own `order_length` entries.
KERNEL gather_images(Offset arena, const float* images, const int* order, Offset order_length, const int* clock,
                     int batch, int first, float* inputs) {
  const int index = of_run(order, order_length)[Offset(*clock) * batch + first + blockIdx.x];
  const float* image = images + Offset(index) * INPUTS * POSITIONS;
  float* to = of_run(inputs, arena) + Offset(blockIdx.x) * INPUT;
  for (int at = threadIdx.x; at < INPUT; at += THREADS) {
    const int p = at / PATCH, tap = at % PATCH / INPUTS, input = TILED ? at % PATCH % INPUTS : at / PLANE;
    const int y = TILED ? p / GRID + tap / 3 - 1 : at % PLANE / LINE;
    const int x = TILED ? p % GRID + tap % 3 - 1 : at % PLANE % LINE;
    const bool inside = unsigned(y) < unsigned(GRID) && unsigned(x) < unsigned(GRID) && (!TILED || tap < 9);
    to[at] = inside ? image[(input * GRID + y) * GRID + x] : 0.f;
  }
}

template <class Store>
INLINE void hidden_convolve(const float* in, int count, const float* kernel, const Store& store) {
  if constexpr (TILED) {
    tiled_convolve(in, count, kernel, store);
  } else {
    planar_convolve<CHANNELS>(in, kernel, store);
  }
}

// The convolution into z, and then norm, shortcut and ReLU into out.
KERNEL layer_forward(Offset arena, int images, int first_layer, const float* in, const float* kernel, const float* gain,
                     const float* bias, float* z, float* out, float* moments) {
  const Offset first = blockIdx.x * BLOCK_IMAGES;
  const int count = BLOCK_IMAGES > 1 ? smaller(BLOCK_IMAGES, images - first) : 1;
  in = of_run(in, arena) + first * (first_layer ? INPUT : SLOTS), kernel = of_run(kernel, arena);
  z = of_run(z, arena) + first * SLOTS, out = of_run(out, arena) + first * SLOTS;
  auto store = [&](int slot, float value) { z[slot] = value; };
  if (!first_layer) {
    hidden_convolve(in, count, kernel, store);
  } else if constexpr (TILED) {
    first_convolve(in, count, kernel, z);
  } else {
    planar_convolve<INPUTS>(in, kernel, store);
  }
  __syncthreads();
  ROLLED for (int image = 0; image < count; image++) {
    const int at = image * SLOTS;
    norm_forward(z + at, of_run(gain, arena), of_run(bias, arena), first_layer ? nullptr : in + at, out + at,
                 of_run(moments, arena) + 2 * (first + image));
  }
}

// Takes the errors back through the convolution of the layer above, and then through this layer's ReLU and norm.
//   turned    the kernel of the layer above
//   errors    holds the head's errors, or those that passed the ReLU above, and gets those that pass this layer's
//   dz        holds the errors at the convolution above, and gets those at this layer's
//   partials  gets the kernel's gradient as [image][kernel], except in a tiled hidden layer: see point_gradients
KERNEL layer_backward(Offset arena, int images, int first_layer, int last_layer, const float* in, const float* turned,
                      const float* gain, const float* bias, const float* z, const float* out, const float* moments,
                      float* errors, float* dz, float* partials) {
  const Offset first = blockIdx.x * BLOCK_IMAGES;
  const int count = BLOCK_IMAGES > 1 ? smaller(BLOCK_IMAGES, images - first) : 1;
  errors = of_run(errors, arena) + first * SLOTS, dz = of_run(dz, arena) + first * SLOTS;
  if (!last_layer) {
    auto store = [&](int slot, float value) { errors[slot] = RESIDUAL ? value + errors[slot] : value; };
    hidden_convolve(dz, count, of_run(turned, arena), store);
    __syncthreads();
  }
  ROLLED for (int image = 0; image < count; image++) {
    const Offset at = (first + image) * SLOTS;
    norm_backward(of_run(z, arena) + at, of_run(gain, arena), of_run(bias, arena), of_run(out, arena) + at,
                  of_run(moments, arena) + 2 * (first + image), errors + image * SLOTS, dz + image * SLOTS);
  }
  if (TILED && !first_layer) return;

  __syncthreads();
  in = of_run(in, arena) + first * (first_layer ? INPUT : SLOTS);
  partials = of_run(partials, arena) + first * 9 * (first_layer ? INPUTS : CHANNELS) * WIDTH;
  if constexpr (TILED) {
    first_gradient(in, count, dz, partials);
  } else {
    first_layer ? planar_gradient<INPUTS>(in, dz, partials) : planar_gradient<CHANNELS>(in, dz, partials);
  }
}

// Extends a layer's gradients by a chunk: the gain's and bias's by each image, and the `size` floats of `total` by each
// of `count` partials. Threads: SLOTS + size.
KERNEL layer_gradients(Offset arena, int images, const float* __restrict__ errors, const float* __restrict__ z,
                       const float* __restrict__ moments, float* gain, float* bias, int count, int size,
                       const float* __restrict__ partials, float* total) {
  const Offset i = thread_index();
  if (i < SLOTS) {
    errors = of_run(errors, arena) + i, z = of_run(z, arena) + i, moments = of_run(moments, arena);
    float gains = of_run(gain, arena)[i], biases = of_run(bias, arena)[i];
#pragma unroll 16
    for (Offset image = 0; image < images; image++) {
      float error = errors[image * SLOTS];
      gains = madd(error, centred(z[image * SLOTS], moments[2 * image], i) * moments[2 * image + 1], gains);
      biases += error;
    }
    of_run(gain, arena)[i] = gains, of_run(bias, arena)[i] = biases;
  } else if (i - SLOTS < size) {
    partials = of_run(partials, arena) + (i - SLOTS), total = of_run(total, arena) + (i - SLOTS);
    float sum = *total;
#pragma unroll 8
    for (Offset part = 0; part < count; part++) sum += partials[part * size];
    *total = sum;
  }
}
