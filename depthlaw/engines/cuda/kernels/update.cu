// The work of a step that does not depend on the images. blockIdx.z is the layer, where there is one.
// Prepared kernels and gradients at the points are PREPARED floats a layer.

INLINE Offset kernel_at(Offset layer) { return layer ? FIRST_KERNEL + (layer - 1) * KERNEL_SIZE : 0; }

// Kernel less outside weight, at the points in a tiled hidden layer. `backward` gets the same turned half a circle,
// with in and out swapped. Threads: 2 * max(CHANNELS, INPUTS) * WIDTH.
KERNEL prepare_kernels(Offset arena, const float* __restrict__ weights, const float* __restrict__ outside,
                       float* __restrict__ forward, float* __restrict__ backward) {
  const Offset layer = blockIdx.z, matrix = (layer ? CHANNELS : INPUTS) * WIDTH, at = thread_index() % matrix;
  const int turned = thread_index() / matrix, in = at / WIDTH, out = at % WIDTH;
  if (turned > (layer ? 1 : 0) || out >= CHANNELS) return;
  const float* kernel = of_run(weights, arena) + kernel_at(layer);
  const float shift = of_run(outside, arena)[layer];
  float taps[9], points[POINTS];
  UNROLL for (int tap = 0; tap < 9; tap++) {
    taps[tap] = kernel[turned ? (8 - tap) * matrix + out * WIDTH + in : tap * matrix + at] - shift;
  }
  float* to = of_run(turned ? backward : forward, arena) + layer * PREPARED + at;
  if (TILED && layer) {
    winograd::kernel_points(taps, points);
    UNROLL for (int point = 0; point < POINTS; point++) to[point * matrix] = points[point];
  } else {
    UNROLL for (int tap = 0; tap < 9; tap++) to[tap * matrix] = taps[tap];
  }
}

// Turns each hidden layer's gradient at the points, which belongs to the turned kernel, into the kernel's. Clears the
// points. Threads: MATRIX.
KERNEL points_to_gradients(Offset arena, float* __restrict__ at_points, float* __restrict__ gradient) {
  const Offset layer = blockIdx.z + 1, at = thread_index();
  if (at >= MATRIX) return;
  at_points = of_run(at_points, arena) + layer * PREPARED + at;
  float points[POINTS], taps[9];
  UNROLL for (Offset point = 0; point < POINTS; point++) {
    points[point] = at_points[point * MATRIX];
    at_points[point * MATRIX] = 0.f;
  }
  winograd::kernel_gradient(points, taps);
  gradient = of_run(gradient, arena) + kernel_at(layer) + at;
  UNROLL for (int tap = 0; tap < 9; tap++) gradient[(8 - tap) * MATRIX] = taps[tap];
}

// One block a layer.
KERNEL outside_gradients(Offset arena, const float* gradient, float* outside) {
  float total = long_sum(of_run(gradient, arena) + kernel_at(blockIdx.z), blockIdx.z ? KERNEL_SIZE : FIRST_KERNEL);
  if (!threadIdx.x) of_run(outside, arena)[blockIdx.z] = -total;
}

// Takes Adam's step and clears the gradient. The numbers after `size` say where those parts of the weights start.
// Threads: size.
KERNEL adam_step(Offset arena, int size, int gains, int head, int head_bias, int outside, const int* clock,
                 const float* rates, float* __restrict__ weights, float* __restrict__ firsts,
                 float* __restrict__ seconds, float* __restrict__ gradient) {
  const Offset at = thread_index(), i = blockIdx.y * arena + at;
  if (at >= size) return;
  const int group = at < gains || at >= outside    ? KERNEL_RATES
                    : at >= head && at < head_bias ? HEAD_RATES
                                                   : OTHER_RATES;
  weights[i] = adam(weights[i], gradient[i], firsts[i], seconds[i], rates + STEP_RATES * Offset(*clock) + group);
  gradient[i] = 0.f;
}

// The clock lives on the device, so that one recorded graph serves every step.
KERNEL tick(Offset, int* clock) {
  if (!threadIdx.x && !blockIdx.y) ++*clock;
}
