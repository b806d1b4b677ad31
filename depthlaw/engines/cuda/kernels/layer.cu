// A layer's kernels. A block of hidden_forward or hidden_backward takes BLOCK_IMAGES consecutive images, which its
// TEAMS teams share out for the norm. The others take one image a block. A convolution leaves its results in shared
// memory where FIRST_ON_CHIP or HIDDEN_ON_CHIP says so.

// `clock` is the step within the epoch. The image is order[*clock * batch + first + blockIdx.x], where each run has
// its own `order_length` entries.
KERNEL gather_images(Offset arena, const float* __restrict__ images, const int* order, Offset order_length,
                     const int* clock, int batch, int first, float* __restrict__ inputs) {
  const int index = of_run(order, order_length)[Offset(*clock) * batch + first + blockIdx.x];
  const float* image = images + Offset(index) * INPUTS * POSITIONS;
  float* to = of_run(inputs, arena) + Offset(blockIdx.x) * INPUT;
#pragma unroll 4
  for (unsigned at = threadIdx.x; at < INPUTS * POSITIONS; at += THREADS) {
    to[at / POSITIONS * PLANE + at % POSITIONS / GRID * LINE + at % GRID] = image[at];
  }
}

// The convolution into z, and then the norm and the ReLU into out.
BOUNDED_KERNEL(THREADS, LIGHT_BLOCKS)
first_forward(Offset arena, int, const float* __restrict__ in, const float* __restrict__ kernel,
              const float* __restrict__ gain, const float* __restrict__ bias, float* z, float* out, float* moments) {
  const Offset image = blockIdx.x;
  z = of_run(z, arena) + image * SLOTS;
  float* convolved = FIRST_ON_CHIP ? shared_floats() : z;
  first_convolve(of_run(in, arena) + image * INPUT, of_run(kernel, arena), Results<false>{convolved});
  __syncthreads();
  norm_forward<1, FIRST_ON_CHIP, false>(true, convolved, of_run(gain, arena), of_run(bias, arena), nullptr, z,
                                        of_run(out, arena) + image * SLOTS, of_run(moments, arena) + 2 * image);
}

// Calls `work(busy, image)` for each image of this thread's team, among the block's `count`. A team that has none left
// is not busy, and only keeps the barriers.
template <class Work> INLINE void each_image(int count, const Work& work) {
  ROLLED for (int first = 0; first < count; first += TEAMS) {
    const int image = first + (TEAMS > 1 ? threadIdx.x / THREADS : 0);
    work(image < count, smaller(image, count - 1));
  }
}

// The same with the shortcut, for a layer after the first.
BOUNDED_KERNEL(TEAMS * THREADS, HIDDEN_BLOCKS)
hidden_forward(Offset arena, int images, const float* __restrict__ in, const float* __restrict__ kernel,
               const float* __restrict__ gain, const float* __restrict__ bias, float* z, float* out, float* moments) {
  const Offset first = blockIdx.x * BLOCK_IMAGES, start = blockIdx.y * arena + first * SLOTS;
  const int count = BLOCK_IMAGES > 1 ? smaller(BLOCK_IMAGES, images - first) : 1;
  float* convolved = HIDDEN_ON_CHIP ? shared_floats() + STAGED_FLOATS : z + start;
  hidden_convolve(in + start, count, of_run(kernel, arena), Results<false>{convolved});
  __syncthreads();
  each_image(count, [&](bool busy, int image) {
    const Offset at = start + image * SLOTS;
    norm_forward<TEAMS, HIDDEN_ON_CHIP, RESIDUAL>(busy, convolved + image * SLOTS, of_run(gain, arena),
                                                  of_run(bias, arena), in + at, z + at, out + at,
                                                  of_run(moments, arena) + 2 * (first + image));
  });
}

// Takes the head's errors back through the last layer's ReLU in place, and then through its norm into dz.
BOUNDED_KERNEL(THREADS, LIGHT_BLOCKS)
last_backward(Offset arena, const float* __restrict__ gain, const float* __restrict__ bias, const float* __restrict__ z,
              const float* __restrict__ out, const float* __restrict__ moments, float* errors, float* dz) {
  const Offset at = blockIdx.y * arena + Offset(blockIdx.x) * SLOTS;
  norm_backward<1>(true, errors + at, z + at, of_run(gain, arena), of_run(bias, arena), out + at,
                   of_run(moments, arena) + 2 * blockIdx.x, errors + at, dz + at);
}

// Takes the errors back through the convolution of the layer above, and then through this layer's ReLU and norm.
//   turned    the kernel of the layer above
//   errors    holds the errors that passed the ReLU above, and gets those that pass this layer's
//   dz        holds the errors at the convolution above, and gets those at this layer's
BOUNDED_KERNEL(TEAMS * THREADS, HIDDEN_BLOCKS)
hidden_backward(Offset arena, int images, const float* __restrict__ turned, const float* __restrict__ gain,
                const float* __restrict__ bias, const float* __restrict__ z, const float* __restrict__ out,
                const float* __restrict__ moments, float* errors, float* dz) {
  const Offset first = blockIdx.x * BLOCK_IMAGES, start = blockIdx.y * arena + first * SLOTS;
  const int count = BLOCK_IMAGES > 1 ? smaller(BLOCK_IMAGES, images - first) : 1;
  float* convolved = HIDDEN_ON_CHIP ? shared_floats() + STAGED_FLOATS : errors + start;
  hidden_convolve(dz + start, count, of_run(turned, arena), Results<RESIDUAL>{convolved, errors + start});
  __syncthreads();
  each_image(count, [&](bool busy, int image) {
    const Offset at = start + image * SLOTS;
    norm_backward<TEAMS>(busy, convolved + image * SLOTS, z + at, of_run(gain, arena), of_run(bias, arena), out + at,
                         of_run(moments, arena) + 2 * (first + image), errors + start + image * SLOTS, dz + at);
  });
}

// Extends a layer's gradients by a chunk: the gain's and bias's by each image, and the `size` floats of `total` by each
// of `count` partials. Threads: SLOTS + size.
BOUNDED_KERNEL(THREADS, 4)
layer_gradients(Offset arena, int images, const float* __restrict__ errors, const float* __restrict__ z,
                const float* __restrict__ moments, float* gain, float* bias, int count, int size,
                const float* __restrict__ partials, float* total) {
  const Offset i = thread_index();
  if (i < SLOTS) {
    errors = of_run(errors, arena) + i, z = of_run(z, arena) + i, moments = of_run(moments, arena);
    const bool is_live = live(i);
    float gains = of_run(gain, arena)[i], biases = of_run(bias, arena)[i];
#pragma unroll 16
    for (Offset image = 0; image < images; image++) {
      float error = errors[image * SLOTS];
      gains = madd(error, centred(z[image * SLOTS], moments[2 * image], is_live) * moments[2 * image + 1], gains);
      biases += error;
    }
    of_run(gain, arena)[i] = gains, of_run(bias, arena)[i] = biases;
  } else if (i - SLOTS < size) {
    partials = of_run(partials, arena) + (i - SLOTS), total = of_run(total, arena) + (i - SLOTS);
    float sum = *total;
#pragma unroll 16
    for (Offset part = 0; part < count; part++) sum += partials[part * size];
    *total = sum;
  }
}
