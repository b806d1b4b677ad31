// The matrix products of direct convolutions, and of Winograd's at each of its points.

// A thread has four images at one position, and a few rows of the product. Neighbouring warps have the same positions.
struct Share {
  int quad, row, batch;
  bool exists;

  INLINE Share(const Task& task, int rows) {
    const Job& job = task.job;
    Digits digits = {task.thread};
    quad = digits.next(job.slots), row = digits.next(divide_up(job.rows, rows)) * rows;
    quad += digits.next(divide_up(4 * job.positions, job.slots)) * job.slots, batch = digits.rest;
    exists = quad < 4 * job.positions && batch < job.batches;
  }

  template <int ROWS> INLINE void store(const Task& task, const Four (&chains)[ROWS]) const {
    const Job& job = task.job;
    float* const to = task.own + job.to + ((batch * job.rows + row) * job.positions * 4 + quad) * 4;
    UNROLL for (int r = 0; r < ROWS; r++) {
      if (row + r < job.rows) store4(to + r * job.positions * CHUNK, chains[r]);
    }
  }
};

// to [row] = matrix [row][term] times the terms, which `next_term` gives in turn. The matrix is padded with zeros.
template <int ROWS, class Terms> INLINE void mix_rows(const Task& task, const Share& share, Terms next_term) {
  const Job& job = task.job;
  const float* const matrix = task.shared + job.matrix + Offset(share.batch * job.rows + share.row) * job.row;
  const int last = job.rows - 1 - share.row;
  Four chains[ROWS] = {};
  _Pragma("unroll (8 / ROWS)") for (int term = 0; term < job.terms; term += 4) {
    Four terms[4];
    UNROLL for (int i = 0; i < 4; i++) terms[i] = next_term(term + i);
    UNROLL for (int r = 0; r < ROWS; r++) {
      const Four weights = load4(matrix + smaller(r, last) * job.row + term);
      UNROLL for (int i = 0; i < 4; i++) extend(chains[r], weights.at[i], terms[i]);
    }
  }
  share.store(task, chains);
}

template <int ROWS> INLINE void mix_channels(const Task& task) {
  const Job& job = task.job;
  const Share share(task, ROWS);
  if (!share.exists) return;
  const int plane = job.positions * CHUNK, last = job.terms - 1;
  const float* const from = task.own + job.from + share.batch * job.terms * plane + 4 * share.quad;
  mix_rows<ROWS>(task, share, [&](int term) { return load4(from + smaller(term, last) * plane); });
}

// The terms are those of each position's window, in the order [column][row][channel].
template <int ROWS> INLINE void mix_windows(const Task& task) {
  const Job& job = task.job;
  const Share share(task, ROWS);
  if (!share.exists) return;
  const Planes input = {task.own + job.from, job.side};
  const int position = share.quad / 4, top = position / job.output_side * job.stride - job.edge;
  int x = position % job.output_side * job.stride - job.edge, y = top, channel = 0;
  mix_rows<ROWS>(task, share, [&](int) {
    const Four value = input.four(channel, y, x, share.quad % 4 * 4);
    if (++channel == job.inputs) channel = 0, y++;
    if (y == top + job.size) y = top, x++;
    return value;
  });
}

// to [row] = matrix [term][row] times from [term].
template <int ROWS> INLINE void mix_turned(const Task& task) {
  const Job& job = task.job;
  const Share share(task, ROWS);
  if (!share.exists) return;
  const float *const matrix = task.shared + job.matrix + share.row, *const from = task.own + job.from + 4 * share.quad;
  Four chains[ROWS] = {};
  _Pragma("unroll 4") for (int term = 0; term < job.terms; term++) {
    const Four value = load4(from + term * job.positions * CHUNK);
    UNROLL for (int r = 0; r < ROWS; r += 4) {
      const Four weights = load4(matrix + term * job.row + r);
      UNROLL for (int i = 0; i < 4; i++) extend(chains[r + i], weights.at[i], value);
    }
  }
  share.store(task, chains);
}

KERNEL mix_channels_4(ARGUMENTS) { mix_channels<4>(TASK); }
KERNEL mix_channels_8(ARGUMENTS) { mix_channels<8>(TASK); }
KERNEL mix_windows_4(ARGUMENTS) { mix_windows<4>(TASK); }
KERNEL mix_windows_8(ARGUMENTS) { mix_windows<8>(TASK); }
KERNEL mix_turned_4(ARGUMENTS) { mix_turned<4>(TASK); }
KERNEL mix_turned_8(ARGUMENTS) { mix_turned<8>(TASK); }

// Calls `visit(y, x, row, column)` for each output whose window has the input (at_y, at_x), in row-major order.
template <class Visit> INLINE void each_window_with(const Job& job, int at_y, int at_x, Visit visit) {
  for (int row = job.size - 1; row >= 0; row--) {
    const int y = at_y + job.edge - row;
    for (int column = job.size - 1; y % job.stride == 0 && column >= 0; column--) {
      const int x = at_x + job.edge - column;
      if (x % job.stride == 0) visit(y / job.stride, x / job.stride, row, column);
    }
  }
}

// Adds up the gradients of the terms that each input was.
KERNEL scatter_windows(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int image = 4 * digits.next(4), x = digits.next(job.side), y = digits.next(job.side), channel = digits.rest;
  if (channel >= job.inputs) return;
  const Planes terms = {task.own + job.from, job.output_side};
  Four total = {};
  each_window_with(job, y, x, [&](int i, int j, int row, int column) {
    extend(total, 1.f, terms.four((column * job.size + row) * job.inputs + channel, i, j, image));
  });
  store4(task.own + job.to + 4 * task.thread, total);
}

// to [batch][strip][row][term] = a chain over a strip of `length` positions and their images, of gradient [batch][row]
// times from [batch][term], or times the window's terms. A block has 64 x 64 of these, and a warp 32 x 16.
KERNEL outer_products(ARGUMENTS) {
  constexpr int SIDE = OUTER_SIDE, SLAB = 4;
  __shared__ Four left[SIDE][4 * SLAB + 1], right[SIDE][4 * SLAB + 1];
  const Task task = TASK;
  const Job& job = task.job;
  const int strips = divide_up(job.positions, job.length), plane = job.positions * CHUNK;
  Digits digits = {task.block};
  const int first_term = digits.next(divide_up(job.terms, SIDE)) * SIDE;
  const int first_row = digits.next(divide_up(job.rows, SIDE)) * SIDE, strip = digits.next(strips), batch = digits.rest;
  const float* const gradient = task.own + job.gradient + (batch * job.rows + first_row) * plane;
  float* const from = task.own + job.from + batch * job.terms * plane;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, quad = threadIdx.x % 16;
  const int row = warp / 4 * 32 + lane / 4, term = warp % 4 * 16 + lane % 4;
  float chains[4][4] = {};
  for (int first = strip * job.length, end = smaller(job.positions, first + job.length); first < end; first += SLAB) {
    const int position = first + quad / 4;
    UNROLL for (int i = threadIdx.x / 16, turn = 0; turn < SIDE / 16; i += 16, turn++) {
      if (position >= end) continue;
      if (first_row + i < job.rows) left[i][quad] = load4(gradient + i * plane + first * CHUNK + 4 * quad);
      if (first_term + i >= job.terms) continue;
      if (!job.size) {
        right[i][quad] = load4(from + (first_term + i) * plane + first * CHUNK + 4 * quad);
        continue;
      }
      Digits tap = {unsigned(first_term + i)};
      const int channel = tap.next(job.inputs),
                y = position / job.output_side * job.stride - job.edge + tap.next(job.size);
      const int x = position % job.output_side * job.stride - job.edge + tap.rest;
      right[i][quad] = Planes{from, job.side}.four(channel, y, x, quad % 4 * 4);
    }
    __syncthreads();
    const bool has_work = first_row + warp / 4 * 32 < job.rows && first_term + warp % 4 * 16 < job.terms;
    _Pragma("unroll 4") for (int k = 0, count = has_work * 4 * smaller(SLAB, end - first); k < count; k++) {
      Four a[4], b[4];
      UNROLL for (int i = 0; i < 4; i++) a[i] = left[row + 8 * i][k], b[i] = right[term + 4 * i][k];
      UNROLL for (int image = 0; image < 4; image++) {
        UNROLL for (int i = 0; i < 16; i++) chains[i / 4][i % 4] =
            madd(a[i / 4].at[image], b[i % 4].at[image], chains[i / 4][i % 4]);
      }
    }
    __syncthreads();
  }
  float* const to = task.own + job.to + Offset(batch * strips + strip) * job.rows * job.terms;
  UNROLL for (int i = 0; i < 16; i++) {
    const int r = first_row + row + i / 4 * 8, t = first_term + term + i % 4 * 4;
    if (r < job.rows && t < job.terms) to[r * job.terms + t] = chains[i / 4][i % 4];
  }
}

INLINE void add_strips(const Task& task) {
  const Job& job = task.job;
  const Offset weights = job.rows * job.terms;
  if (task.thread >= weights) return;
  float total = 0.f;
  _Pragma("unroll 8") for (int strip = 0; strip * STRIP < job.positions; strip++) total +=
      task.own[job.to + strip * weights + task.thread];
  task.own[job.matrix + task.thread / job.terms * job.row + task.thread % job.terms] = total;
}
