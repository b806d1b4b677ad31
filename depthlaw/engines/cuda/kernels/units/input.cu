// The start and the end of a network: a chunk's images with their moves, and the head with the loss.

// `clock` counts the steps of this pass over the images, and then those that the run had taken before it.
#define FEED const int* order, Offset order_length, const int* clock, int step_images, int first
#define FIRST_PLACE (Offset(clock[0]) * step_images + first + blockIdx.z * CHUNK)

// A block takes 16 positions of one channel. Spare lanes repeat the last image. With no `order_length`, all the runs
// have one order, and no moves.
KERNEL gather_images(ARGUMENTS, FEED, const float* pixels, const Move* moves) {
  __shared__ float turned[CHUNK][CHUNK + 1];
  const Task task = TASK;
  const int side = task.job.side, positions = side * side, high = threadIdx.x / CHUNK, low = threadIdx.x % CHUNK;
  Digits digits = {task.block};
  const int start = digits.next(divide_up(positions, CHUNK)) * CHUNK, channel = digits.rest;
  const Offset place = blockIdx.y * order_length + FIRST_PLACE + smaller(high, task.count - 1);
  const Move move = order_length ? moves[place] : Move{};
  const int position = smaller(start + low, positions - 1), y = position / side, x = position % side;
  const float* plane = pixels + (Offset(order[place]) * task.job.inputs + channel) * positions;
  const float value =
      plane[reflect(y - move.down, side) * side + reflect((move.mirrored ? side - 1 - x : x) - move.right, side)];
  const bool is_erased =
      unsigned(y - move.top) < unsigned(move.erased) && unsigned(x - move.left) < unsigned(move.erased);
  turned[low][high] = is_erased ? 0.f : madd(value, move.gain(), move.offset());
  __syncthreads();
  if (start + high < positions)
    task.own[task.job.to + (channel * positions + start + high) * CHUNK + low] = turned[high][low];
}

// In the head's jobs, `side` is the last unit's, `output_side` counts the cells along it, and `outputs` the classes.
KERNEL average_cells(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int image = digits.next(CHUNK), channel = digits.next(job.inputs), j = digits.next(job.output_side),
            i = digits.rest;
  if (i >= job.output_side) return;
  const Cell rows(i, job.output_side, job.side), columns(j, job.output_side, job.side);
  const Planes input = {task.own + job.from, job.side};
  const float share = 1.f / float((rows.end - rows.start) * (columns.end - columns.start));
  float chain = 0.f;
  for (int y = rows.start; y < rows.end; y++) {
    for (int x = columns.start; x < columns.end; x++) chain = madd(share, input.at(channel, y, x)[image], chain);
  }
  task.own[job.raw + task.thread] = chain;
}

// One block finds a chunk's logits and classes. In training it replaces the logits by the gradient of the batch's loss.
KERNEL classify(ARGUMENTS, FEED, const int* labels, const float* loss_terms, int batch, float* losses, int* guesses,
                Offset guess_count) {
  const Task task = TASK;
  const Job& job = task.job;
  const int image = threadIdx.x % CHUNK;
  const float *const features = task.own + job.raw + image, *const weights = task.shared + job.matrix;
  float* const logits = task.own + job.output + image * job.row;
  for (int k = threadIdx.x / CHUNK; k < job.outputs; k += THREADS / CHUNK) {
    float chain = 0.f;
    _Pragma("unroll 16") for (int f = 0; f < job.terms; f++) chain =
        madd(weights[f * job.row + k], features[f * CHUNK], chain);
    chain += weights[job.terms * job.row + k];
    logits[k] = image >= task.count ? 0.f : batch ? chain + loss_terms[1 + k] : chain;
  }
  __syncthreads();
  if (int(threadIdx.x) >= task.count) return;
  const Offset place = FIRST_PLACE + image, of_this_run = blockIdx.y * order_length + place;
  guesses[blockIdx.y * guess_count + place] = best_class(logits, job.outputs);
  if (batch)
    smoothed_softmax_gradient(logits, job.outputs, labels[order[of_this_run]], batch, loss_terms[0],
                              losses + 2 * of_this_run);
}

// Gives the gradient at the last unit's output.
KERNEL spread_cells(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int image = digits.next(CHUNK), x = digits.next(job.side), y = digits.next(job.side), channel = digits.rest;
  if (channel >= job.inputs) return;
  const int cells = job.output_side;
  const float* const logits = task.own + job.output + image * job.row;
  float total = 0.f;
  for (int i = y * cells / job.side; i * job.side < (y + 1) * cells; i++) {
    for (int j = x * cells / job.side; j * job.side < (x + 1) * cells; j++) {
      const Cell rows(i, cells, job.side), columns(j, cells, job.side);
      const float* weights = task.shared + job.matrix + ((i * cells + j) * job.inputs + channel) * job.row;
      float chain = 0.f;
      for (int k = 0; k < job.outputs; k++) chain = madd(weights[k], logits[k], chain);
      total = madd(1.f / float((rows.end - rows.start) * (columns.end - columns.start)), chain, total);
    }
  }
  task.own[job.gradient + task.thread] = total;
}

// The head's bias is as the weights of one more feature, which is always 1.
INLINE void head_gradient(const Task& task) {
  const Job& job = task.job;
  const int k = task.thread % job.outputs, f = task.thread / job.outputs;
  if (f > job.terms) return;
  float chain = 0.f;
  UNROLL for (int image = 0; image < CHUNK; image++) {
    chain = madd(f < job.terms ? task.own[job.raw + f * CHUNK + image] : 1.f,
                 task.own[job.output + image * job.row + k], chain);
  }
  task.own[job.matrix + f * job.row + k] = chain;
}

KERNEL tick(ARGUMENTS, int* clock) {
  if (!threadIdx.x && !blockIdx.y) clock[0]++;
}
