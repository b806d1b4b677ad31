// A depthwise 3 x 3 convolution. In its two passes a thread has four images at one position.

KERNEL depthwise_forward(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int image = 4 * digits.next(4), x = digits.next(job.output_side) * job.stride - job.edge;
  const int y = digits.next(job.output_side) * job.stride - job.edge, channel = digits.rest;
  if (channel >= job.inputs) return;
  const Planes input = {task.own + job.from, job.side};
  Four chain = {};
  UNROLL for (int tap = 0; tap < 9; tap++) {
    extend(chain, task.shared[job.matrix + 9 * channel + tap], input.four(channel, y + tap / 3, x + tap % 3, image));
  }
  store4(task.own + job.output + 4 * task.thread, chain);
}

KERNEL depthwise_backward(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int image = 4 * digits.next(4), x = digits.next(job.side), y = digits.next(job.side), channel = digits.rest;
  if (channel >= job.inputs) return;
  const Planes gradient = {task.own + job.gradient, job.output_side};
  const int shift = job.stride - 1;
  Four chain = {};
  UNROLL for (int tap = 8; tap >= 0; tap--) {
    const int i = y + job.edge - tap / 3, j = x + job.edge - tap % 3;
    const Four value = gradient.four(channel, (i | j) & shift ? -1 : i >> shift, j >> shift, image);
    extend(chain, task.shared[job.matrix + 9 * channel + tap], value);
  }
  store4(task.own + job.to + 4 * task.thread, chain);
}

// A thread has one image, and one row of one channel's kernel.
INLINE void depthwise_gradient(const Task& task) {
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int image = digits.next(CHUNK), row = digits.next(3), channel = smaller(digits.rest, job.inputs - 1);
  const Planes input = {task.own + job.from, job.side}, gradient = {task.own + job.gradient, job.output_side};
  float chains[3] = {};
  for (int y = 0; y < job.output_side; y++) {
    _Pragma("unroll 4") for (int x = 0; x < job.output_side; x++) {
      const float factor = gradient.at(channel, y, x)[image];
      UNROLL for (int j = 0; j < 3; j++) {
        const float value = input.one(channel, y * job.stride - job.edge + row, x * job.stride - job.edge + j, image);
        chains[j] = madd(factor, value, chains[j]);
      }
    }
  }
  UNROLL for (int j = 0; j < 3; j++) {
    const float total = tree_of_images(chains[j]);
    if (!image && digits.rest == unsigned(channel)) task.own[job.matrix + 9 * channel + 3 * row + j] = total;
  }
}
