// The linear head, whose weights are [class][feature], and the pooling that may come before it.
//
// A block takes HEAD_IMAGES consecutive images, so that each weight that it reads serves them all. Where fewer are
// left, the last is computed again in their place.

constexpr int WAYS = CLASSES < HEAD_CLASSES ? CLASSES : HEAD_CLASSES;  // the classes that a thread takes at a time

INLINE void pool(const float* out, int count, float* features) {
  for (int at = threadIdx.x; at < count * CHANNELS; at += THREADS) {
    const int image = at / CHANNELS, c = at % CHANNELS;
    float total = 0.f;
    for (int y = 0; y < GRID; y++) {
      float row = 0.f;
      UNROLL for (int x = 0; x < GRID; x++) row += out[image * SLOTS + slot_of(c, y, x)];
      total += row;
    }
    features[image * FEATURES + c] = total / float(POSITIONS);
  }
  __syncthreads();
}

// logits[image][class], by a block. With a pooled head, `features` is first filled from `out`; otherwise it is `out`.
INLINE void find_logits(const float* out, int count, float* features, const float* head, const float* bias,
                        float* logits) {
  if (POOLED) pool(out, count, features);
  ROLLED for (int first = 0; first < CLASSES; first += WAYS) {
    float chains[HEAD_IMAGES][WAYS] = {};
    each_term<2>(FEATURES, [&](int i) {
      float values[HEAD_IMAGES];
      UNROLL for (int n = 0; n < HEAD_IMAGES; n++) values[n] = features[smaller(n, count - 1) * FEATURES + i];
      UNROLL for (int k = 0; k < WAYS; k++) {
        const float weight = head[Offset(smaller(first + k, CLASSES - 1)) * FEATURES + i];
        UNROLL for (int n = 0; n < HEAD_IMAGES; n++) chains[n][k] = madd(values[n], weight, chains[n][k]);
      }
    });
    UNROLL for (int n = 0; n < HEAD_IMAGES; n++) {
      join_chains<WAYS>(chains[n]);
      UNROLL for (int k = 0; k < WAYS; k++) {
        if (threadIdx.x == k && first + k < CLASSES) logits[n * CLASSES + first + k] = chains[n][k] + bias[first + k];
      }
    }
  }
  __syncthreads();
}

// guesses[run][first + image], where each run has `length` of them.
KERNEL head_predict(Offset arena, int images, const float* out, float* features, const float* head, const float* bias,
                    int* guesses, Offset length, int first) {
  __shared__ float logits[HEAD_IMAGES * CLASSES];
  const Offset image = blockIdx.x * HEAD_IMAGES;
  const int here = smaller(HEAD_IMAGES, images - image);
  find_logits(of_run(out, arena) + image * SLOTS, here, of_run(features, arena) + image * FEATURES, of_run(head, arena),
              of_run(bias, arena), logits);
  if (threadIdx.x < here) {
    of_run(guesses, length)[first + image + threadIdx.x] = best_class(logits + threadIdx.x * CLASSES, CLASSES);
  }
}

// Forward through the head and back to `errors`. The order is read as in gather_images, and `losses` has two floats
// for each of its entries. `count` is the images in this step.
KERNEL head_train(Offset arena, int images, const float* out, float* features, const float* head, const float* bias,
                  const int* labels, const int* order, Offset order_length, const int* clock, int batch, int first,
                  int count, float* losses, float* logit_errors, float* errors) {
  __shared__ float logits[HEAD_IMAGES * CLASSES];
  const Offset image = blockIdx.x * HEAD_IMAGES;
  const int here = smaller(HEAD_IMAGES, images - image);
  head = of_run(head, arena), errors = of_run(errors, arena) + image * SLOTS;
  find_logits(of_run(out, arena) + image * SLOTS, here, of_run(features, arena) + image * FEATURES, head,
              of_run(bias, arena), logits);
  if (threadIdx.x < here) {
    const Offset turn = blockIdx.y * order_length + Offset(*clock) * batch + first + image + threadIdx.x;
    softmax_gradient(logits + threadIdx.x * CLASSES, CLASSES, labels[order[turn]], count, losses + 2 * turn);
  }
  __syncthreads();
  for (int k = threadIdx.x; k < here * CLASSES; k += THREADS) {
    of_run(logit_errors, arena)[image * CLASSES + k] = logits[k];
  }
  for (int i = threadIdx.x; i < SLOTS; i += THREADS) {
    float chains[HEAD_IMAGES] = {};
    if (live(i)) {
      const float* weights = head + (POOLED ? channel_of(i) : i);
#pragma unroll WAYS
      for (int k = 0; k < CLASSES; k++) {
        const float weight = weights[Offset(k) * FEATURES];
        UNROLL for (int n = 0; n < HEAD_IMAGES; n++) chains[n] = madd(logits[n * CLASSES + k], weight, chains[n]);
      }
    }
    UNROLL for (int n = 0; n < HEAD_IMAGES; n++) {
      const float error = POOLED ? chains[n] / float(POSITIONS) : chains[n];
      // No shortcut passes the head. The CPU adds a zero in its place, which turns -0 into 0.
      if (n < here) errors[n * SLOTS + i] = RESIDUAL ? error + 0.f : error;
    }
  }
}

// Extends the head's gradient by a chunk. A thread takes WAYS classes of one feature, and the bias counts as a last
// feature that is always 1. Threads: ceil(CLASSES / WAYS) * (FEATURES + 1).
KERNEL head_gradients(Offset arena, int images, const float* __restrict__ features,
                      const float* __restrict__ logit_errors, float* head, float* bias) {
  const int first = thread_index() / (FEATURES + 1) * WAYS, feature = thread_index() % (FEATURES + 1);
  if (first >= CLASSES) return;
  const bool is_bias = feature == FEATURES;
  const Offset stride = is_bias ? 1 : FEATURES;
  float* to = is_bias ? of_run(bias, arena) : of_run(head, arena) + feature;
  logit_errors = of_run(logit_errors, arena), features = of_run(features, arena) + feature;
  auto class_of = [&](int k) { return CLASSES == WAYS ? k : smaller(first + k, CLASSES - 1); };
  float chains[WAYS];
  UNROLL for (int k = 0; k < WAYS; k++) chains[k] = to[class_of(k) * stride];
#pragma unroll 8
  for (Offset image = 0; image < images; image++) {
    const float value = is_bias ? 1.f : features[image * FEATURES];
    const float* errors = logit_errors + image * CLASSES;
    UNROLL for (int k = 0; k < WAYS; k++) chains[k] = madd(errors[class_of(k)], value, chains[k]);
  }
  UNROLL for (int k = 0; k < WAYS; k++) {
    if (first + k < CLASSES) to[(first + k) * stride] = chains[k];
  }
}
