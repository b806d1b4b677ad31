// Winograd's transforms, with the max-pool. Points are [point][channel][tile][image], and `across` tiles span a side.

struct Tile {
  int y, x;
  bool short_rows, short_columns;
  INLINE Tile(int row, int column, int side)
      : y(4 * row), x(4 * column), short_rows(side - y <= 2), short_columns(side - x <= 2) {}
};

// A max-pool records the winner of a window as its place in that window, in row-major order.
INLINE unsigned place_in_window(int y, int x, int pool) { return (y & (pool - 1)) * pool + (x & (pool - 1)); }

// Transforms SIDE x SIDE values down each column and then along each row.
template <int SIDE, class Value> INLINE void transform_tile(const Tile& tile, Value value, float* to, int stride) {
  float half[6][SIDE];
  UNROLL for (int x = 0; x < SIDE; x++) {
    float column[SIDE], points[6];
    UNROLL for (int y = 0; y < SIDE; y++) column[y] = value(y, x);
    to_axis_points<SIDE>(column, points, tile.short_rows);
    UNROLL for (int i = 0; i < 6; i++) half[i][x] = points[i];
  }
  UNROLL for (int i = 0; i < 6; i++) {
    float points[6];
    to_axis_points<SIDE>(half[i], points, tile.short_columns);
    UNROLL for (int j = 0; j < 6; j++) to[(6 * i + j) * stride] = points[j];
  }
}

// Transforms `rows` channels: with a `size` of 4 to spread them, and otherwise as a convolution's input. With a `pool`
// they are gradients at its output, which go to its winners.
KERNEL to_points(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int image = digits.next(CHUNK), column = digits.next(job.across), row = digits.next(job.across),
            channel = digits.rest;
  if (channel >= job.rows) return;
  const Tile tile(row, column, job.side);
  const Planes input = {task.own + job.from, job.side >> job.halvings}, winners = {task.own + job.winners, input.side};
  float* const to = task.own + job.to + task.thread;
  const int stride = job.rows * job.across * job.across * CHUNK;
  if (job.size == 4) {
    return transform_tile<4>(
        tile, [&](int y, int x) { return input.one(channel, tile.y + y, tile.x + x, image); }, to, stride);
  }
  const auto value = [&](int y, int x) {
    y += tile.y - 1, x += tile.x - 1;
    const float read = input.one(channel, y >> job.halvings, x >> job.halvings, image);
    if (!job.halvings) return read;
    const float winner = winners.one(channel, y >> job.halvings, x >> job.halvings, image);
    return bits_of(winner) == place_in_window(y, x, 1 << job.halvings) ? read : 0.f;
  };
  transform_tile<6>(tile, value, to, stride);
}

struct Candidate {
  float value;
  unsigned place;

  INLINE void consider(Candidate other) {
    if (other.value > value || (other.value == value && other.place < place)) *this = other;
  }
};

// Transforms points to `rows` channels of outputs, and pools them. A thread has a tile, or all those of a wider window.
KERNEL from_points(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  const int pool = 1 << job.halvings, tiles = larger(1, pool / 4), stride = job.rows * job.across * job.across * CHUNK;
  Digits digits = {task.thread};
  const int image = digits.next(CHUNK), column = digits.next(job.across / tiles), row = digits.next(job.across / tiles);
  const int channel = digits.rest;
  if (channel >= job.rows) return;
  const Planes output = {task.own + job.to, job.side >> job.halvings}, winners = {task.own + job.winners, output.side};
  const auto keep = [&](int y, int x, Candidate best) {
    if (!output.has(y, x)) return;
    output.at(channel, y, x)[image] = best.value;
    if (pool > 1) winners.at(channel, y, x)[image] = float_from_bits(best.place);
  };
  Candidate best = {};
  ROLLED for (int turn = 0; turn < tiles * tiles; turn++) {
    const Tile tile(row * tiles + turn / tiles, column * tiles + turn % tiles, job.side);
    const float* const points =
        task.own + job.from + ((channel * job.across + tile.y / 4) * job.across + tile.x / 4) * CHUNK + image;
    float half[4][6], outputs[4][4];  // Both are indexed by column first.
    UNROLL for (int i = 0; i < 6; i++) {
      float line[6], values[4];
      UNROLL for (int j = 0; j < 6; j++) line[j] = points[(6 * i + j) * stride];
      from_axis_points(line, values, tile.short_columns);
      UNROLL for (int x = 0; x < 4; x++) half[x][i] = values[x];
    }
    UNROLL for (int x = 0; x < 4; x++) from_axis_points(half[x], outputs[x], tile.short_rows);
    const auto one = [&](int y, int x) {
      return Candidate{outputs[x][y], place_in_window(tile.y + y, tile.x + x, pool)};
    };
    if (pool == 1) {
      UNROLL for (int i = 0; i < 16; i++) keep(tile.y + i / 4, tile.x + i % 4, one(i / 4, i % 4));
    } else if (pool == 2) {
      UNROLL for (int i = 0; i < 4; i++) {
        best = one(i / 2 * 2, i % 2 * 2);
        UNROLL for (int j = 1; j < 4; j++) best.consider(one(i / 2 * 2 + j / 2, i % 2 * 2 + j % 2));
        keep(tile.y / 2 + i / 2, tile.x / 2 + i % 2, best);
      }
    } else {
      if (!turn) best = one(0, 0);
      UNROLL for (int i = 0; i < 16; i++) best.consider(one(i / 4, i % 4));
    }
  }
  if (pool > 2) keep(row, column, best);
}

// Transforms a kernel to [point][out][in] and, if `other` has room for it, the turned kernel to [point][in][out].
KERNEL prepare_points(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  Digits digits = {task.thread};
  const int input = digits.next(job.inputs), output = digits.next(job.outputs), turned = digits.rest;
  if (turned > (job.other >= 0)) return;
  float taps[9], points[POINTS];
  const float* const kernel = task.shared + job.matrix + output * job.row + input;
  UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] =
      kernel[(turned ? stored_tap(8 - tap) : stored_tap(tap)) * job.inputs];
  winograd::kernel_points(taps, points);
  const int rows = turned ? job.inputs : job.outputs, row = divide_up(turned ? job.outputs : job.inputs, 16) * 16;
  float* const to = task.shared + (turned ? job.other + input * row + output : job.to + output * row + input);
  UNROLL for (int point = 0; point < POINTS; point++) to[Offset(point) * rows * row] = points[point];
}

// Transforms the kernel's gradient at the points of each band, which `at_point(band, point)` gives, and adds the bands.
template <class Point> INLINE void add_bands(int tiles, Point at_point, float (&totals)[9]) {
  ROLLED for (int band = 0; band * BAND < tiles; band++) {
    float points[POINTS], taps[9];
    UNROLL for (int point = 0; point < POINTS; point++) points[point] = at_point(band, point);
    winograd::kernel_gradient(points, taps);
    UNROLL for (int tap = 0; tap < 9; tap++) totals[tap] += taps[tap];
  }
}

// The first blocks take what `outer_products` left. The rest have the leftover inputs, with a thread for each image.
KERNEL gradient_from_points(ARGUMENTS) {
  const Task task = TASK;
  const Job& job = task.job;
  const int tiles = job.positions, leftover = leftover_inputs(job.terms, job.side), bands = divide_up(tiles, BAND);
  const int weights = job.rows * job.terms, blocks = divide_up(weights, THREADS);
  float totals[9] = {};
  int input, output;
  if (int(task.block) < blocks) {
    input = task.thread % job.terms, output = task.thread / job.terms;
    if (output >= job.rows || input >= job.terms - leftover) return;
    const float* const partials = task.own + job.to + task.thread;
    add_bands(tiles, [&](int band, int point) { return partials[Offset(point * bands + band) * weights]; }, totals);
  } else {
    if ((task.block - blocks) * (THREADS / CHUNK) >= unsigned(leftover * job.rows)) return;
    Digits digits = {task.thread - blocks * THREADS};
    const int image = digits.next(CHUNK), plane = tiles * CHUNK;
    input = job.terms - leftover + digits.next(leftover), output = digits.rest;
    const float* const left = task.own + job.gradient + smaller(output, job.rows - 1) * plane + image;
    const float* const right = task.own + job.from + input * plane + image;
    const auto chain_over_tiles = [&](int band, int point) {
      float chain = 0.f;
      ROLLED for (int at = band * BAND * CHUNK, end = smaller(plane, at + BAND * CHUNK); at < end; at += CHUNK) {
        chain = madd(left[point * job.rows * plane + at], right[point * job.terms * plane + at], chain);
      }
      return chain;
    };
    add_bands(tiles, chain_over_tiles, totals);
    UNROLL for (int tap = 0; tap < 9; tap++) totals[tap] = tree_of_images(totals[tap]);
    if (image || output >= job.rows) return;
  }
  UNROLL for (int tap = 0; tap < 9; tap++)
      task.own[job.matrix + output * job.row + stored_tap(8 - tap) * job.terms + input] = totals[tap];
}

// The first block's kernel has the gradient of each pooled output times the pixels around its window's winner.
INLINE void first_block_gradient(const Task& task) {
  const Job& job = task.job;
  const int pool = 1 << job.halvings, side = job.output_side;
  const bool by_lanes = pool <= 2;
  Digits digits = {task.thread};
  const int lane = by_lanes ? digits.next(CHUNK) : 0, input = digits.next(job.inputs), row = digits.next(3);
  const int column = digits.next(3), output = smaller(digits.rest, job.outputs - 1);
  const Planes pixels = {task.own + job.from, job.side}, gradient = {task.own + job.raw, side},
               winners = {task.own + job.winners, side};
  const auto extended = [&](float chain, int y, int x, int image) {
    const unsigned place = pool > 1 ? bits_of(winners.at(output, y, x)[image]) : 0;
    const int top = y * pool + (place >> job.halvings) - 1, left = x * pool + (place & (pool - 1)) - 1;
    return madd(gradient.at(output, y, x)[image], pixels.one(input, top + row, left + column, image), chain);
  };
  float total = 0.f;
  for (int y = 0; y < side; y++) {
    if (by_lanes) {
      _Pragma("unroll 8") for (int x = 0; x < side; x++) total = extended(total, y, x, lane);
      continue;
    }
    float chain = 0.f;
    for (int x = 0; x < side; x++) {
      UNROLL for (int image = 0; image < CHUNK; image++) chain = extended(chain, y, x, image);
    }
    total += chain;
  }
  if (by_lanes) total = tree_of_images(total);
  if (!lane && digits.rest == unsigned(output))
    task.own[job.matrix + output * job.row + (3 * column + row) * job.inputs + input] = total;
}
