// The step's gradient and the optimizers. A chunk's own floats begin with its gradient, which is laid out as the
// weights are. The shared floats begin with `length` each of weights, first moments, second moments and the summed
// gradient.

// Finishes the gradients that nothing in the backward pass waits for.
KERNEL finish_gradients(ARGUMENTS) {
  const Task task = TASK;
  if (task.job.kind == DIRECT) add_strips(task);
  else if (task.job.kind == DEPTHWISE) depthwise_gradient(task);
  else if (task.job.kind == BLOCK) first_block_gradient(task);
  else head_gradient(task);
}

// Adds the chunks' gradients in their order. A step's images begin at `first`, if they do not all fit at once.
KERNEL add_chunks(ARGUMENTS, int first) {
  const Task task = TASK;
  if (int(task.thread) >= task.job.length) return;
  float* const sum = task.shared + 3 * Offset(task.job.length) + task.thread;
  float total = first ? *sum : 0.f;
  _Pragma("unroll 8") for (int chunk = 0; chunk * CHUNK < images; chunk++) total +=
      task.own[chunk * own_floats + task.thread];
  *sum = total;
}

// Moves a kernel's momentum on, replaces its gradient by Nesterov's update, and adds up the squares of each row.
INLINE void momentum_step(const Task& task) {
  const Job& job = task.job;
  const int output = task.thread / 16;
  float* const row = task.shared + job.matrix + Offset(output) * job.row;
  float chain = 0.f;
  for (int at = task.thread % 16; output < job.outputs && at < job.row; at += 16) {
    float &momentum = row[job.length + at], &update = row[3 * Offset(job.length) + at];
    const float gradient = update, moved = scaled_add(MUON_MOMENTUM, momentum, gradient);
    chain = madd(row[at], row[at], chain), momentum = moved, update = scaled_add(MUON_MOMENTUM, moved, gradient);
  }
  chain = tree_of_images(chain);
  if (output < job.outputs && task.thread % 16 == 0) task.shared[job.moments + 2 + output] = chain;
}

// Takes Adam's step on `terms` weights, with the rates of the group `kind`, or else does what that `kind` stands for.
KERNEL step_weights(ARGUMENTS, const int* clock, const float* rates) {
  const Task task = TASK;
  const Job& job = task.job;
  if (job.kind == MOMENTUM_STEP) return momentum_step(task);
  if (int(task.thread) >= job.terms) return;
  float* const weight = task.shared + job.matrix + task.thread;
  const Offset size = job.length;
  if (job.kind == RUNNING_STEP) *weight = running_moment(*weight, weight[3 * size], Offset(clock[0]) + clock[1] + 1);
  else
    *weight = adam(*weight, weight[3 * size], weight[size], weight[2 * size],
                   rates + clock[0] * STEP_RATES + job.kind * RATES);
}

// Scales Muon's Gram matrix. `moments` gets the scale and the kernel's squares, and has each row's after them.
KERNEL scale_gram(ARGUMENTS) {
  __shared__ float values[THREADS], pieces[KERNEL_PIECES];
  const Task task = TASK;
  const Job& job = task.job;
  float *const gram = task.shared + job.to, *const moments = task.shared + job.moments, squares = 0.f;
  for (int first = 0; first < job.rows; first += THREADS) {
    __syncthreads();
    values[threadIdx.x] = gram[smaller(first + threadIdx.x, job.rows - 1) * (job.rows + 1)];
    __syncthreads();
    for (int i = 0; i < smaller(THREADS, job.rows - first); i++) squares += values[i];
  }
  const float scale = 1.f / (root(squares) + 1e-7f);
  if (int(task.thread) < job.rows * job.rows) task.shared[job.other + task.thread] = gram[task.thread] * scale * scale;
  if (task.thread < KERNEL_PIECES) {
    const int end = job.outputs * (task.thread + 1) / KERNEL_PIECES;
    float total = 0.f;
    for (int output = job.outputs * task.thread / KERNEL_PIECES; output < end; output++) total += moments[2 + output];
    pieces[task.thread] = total;
  }
  __syncthreads();
  if (task.thread) return;
  moments[0] = scale, moments[1] = ((pieces[0] + pieces[4]) + (pieces[2] + pieces[6])) +
                                   ((pieces[1] + pieces[5]) + (pieces[3] + pieces[7]));
}

// Multiplies `from` [term][row] by `other` [term][column], whose strides are `across` for a term and `stride` for a
// row, and `row` and `size` likewise. A block has 32 x 32 results. What becomes of them depends on the `kind`.
KERNEL muon_product(ARGUMENTS, const int* clock, const float* rates) {
  constexpr int SIDE = MUON_SIDE;
  __shared__ float left[SIDE][SIDE + 2], right[SIDE][SIDE + 2];
  const Task task = TASK;
  const Job& job = task.job;
  const int columns = job.positions, tiles = divide_up(columns, SIDE);
  const int first_row = task.block / tiles * SIDE, first_column = task.block % tiles * SIDE;
  if (job.kind != KERNEL_STEP && first_row > first_column) return;
  const int row = threadIdx.x / 16 * 2, column = threadIdx.x % 16 * 2;
  float chains[2][2] = {};
  for (int first = 0; first < job.terms; first += SIDE) {
    const auto stage = [&](float (&to)[SIDE][SIDE + 2], Offset from, int start, int count, int term_stride,
                           int stride) {
      UNROLL for (int at = threadIdx.x, turn = 0; turn < SIDE * SIDE / THREADS; at += THREADS, turn++) {
        const int k = stride == 1 ? at / SIDE : at % SIDE, i = stride == 1 ? at % SIDE : at / SIDE;
        const bool exists = first + k < job.terms && start + i < count;
        to[k][i] = exists ? task.shared[from + (first + k) * term_stride + (start + i) * stride] : 0.f;
      }
    };
    stage(left, job.from, first_row, job.rows, job.across, job.stride),
        stage(right, job.other, first_column, columns, job.row, job.size);
    __syncthreads();
    UNROLL for (int k = 0; k < SIDE; k++) {
      UNROLL for (int i = 0; i < 4; i++) chains[i / 2][i % 2] =
          madd(left[k][row + i / 2], right[k][column + i % 2], chains[i / 2][i % 2]);
    }
    __syncthreads();
  }
  rates += clock[0] * STEP_RATES + KERNEL_RATES;
  UNROLL for (int at = 0; at < 4; at++) {
    const int i = first_row + row + at / 2, j = first_column + column + at % 2;
    if (i >= job.rows || j >= columns) continue;
    float value = chains[at / 2][at % 2];
    if (job.kind == KERNEL_STEP) {
      float& weight = task.shared[job.matrix + i * job.length + j];
      const float* const moments = task.shared + job.moments;
      weight = scaled_add(-(rates[0] * moments[0]), value, kept_by_muon(moments[1], job.rows, rates) * weight);
      continue;
    }
    if (job.kind == POLYNOMIAL) {
      value = scaled_add(NEWTON_SCHULZ_C, value, NEWTON_SCHULZ_B * task.shared[job.from + i * columns + j]);
      if (i == j) value += NEWTON_SCHULZ_A;
    }
    if (i / 16 <= j / 16) task.shared[job.to + i * columns + j] = value;
    if (i / 16 < j / 16) task.shared[job.to + j * columns + i] = value;
  }
}
