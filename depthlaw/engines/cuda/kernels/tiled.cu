// Winograd convolution for many channels. The points never leave the chip: a block stages those of some tiles in shared
// memory, as [point][tile][channel]. For a transform, a thread takes one channel of one tile.

constexpr int QUADS = WIDTH / 4;

// Turns one channel of one tile into points, STRIDE apart: down each column and then along each row. Tiles are numbered
// on through consecutive images. SIDE is 6 for winograd::input, whose tiles overlap by their border, and 4 for
// winograd::spread.
template <int SIDE, int STRIDE> INLINE void to_points(const float* images, unsigned tile, int channel, float* points) {
  constexpr int BORDER = SIDE == 6;
  const int top = tile % IMAGE_TILES / TILES * 4 - BORDER, left = tile % TILES * 4 - BORDER;
  const float* corner = images + (int(tile / IMAGE_TILES) * SLOTS + slot_of(channel, top, left));
  // The first rows and columns of a tile's own are inside the image wherever the tile is.
  auto inside = [](int start, int i) {
    return i < BORDER ? start >= 0 : i - BORDER < GRID - 4 * (TILES - 1) || start + i < GRID;
  };
  float lines[6][SIDE], x[SIDE], y[6];
  UNROLL for (int j = 0; j < SIDE; j++) {
    UNROLL for (int r = 0; r < SIDE; r++) x[r] = inside(top, r) && inside(left, j) ? corner[slot_of(0, r, j)] : 0.f;
    SIDE == 6 ? winograd::input(x, y) : winograd::spread(x, y);
    UNROLL for (int i = 0; i < 6; i++) lines[i][j] = y[i];
  }
  UNROLL for (int i = 0; i < 6; i++) {
    SIDE == 6 ? winograd::input(lines[i], y) : winograd::spread(lines[i], y);
    UNROLL for (int j = 0; j < 6; j++) points[(6 * i + j) * STRIDE] = y[j];
  }
}

// Turns points, STRIDE apart, into one channel of one tile: along each row and then down each column.
template <int STRIDE, class To>
INLINE void from_points(const float* points, unsigned tile, int channel, const To& results) {
  constexpr int ALWAYS_INSIDE = GRID - 4 * (TILES - 1);
  const int top = tile % IMAGE_TILES / TILES * 4, left = tile % TILES * 4;
  const int corner = tile / IMAGE_TILES * SLOTS + slot_of(channel, top, left);
  float lines[6][4], x[6], y[4];
  UNROLL for (int i = 0; i < 6; i++) {
    UNROLL for (int j = 0; j < 6; j++) x[j] = points[(6 * i + j) * STRIDE];
    winograd::output(x, lines[i]);
  }
  UNROLL for (int j = 0; j < 4; j++) {
    UNROLL for (int i = 0; i < 6; i++) x[i] = lines[i][j];
    winograd::output(x, y);
    UNROLL for (int r = 0; r < 4; r++) {
      const bool inside = (r < ALWAYS_INSIDE || top + 4 <= GRID) && (j < ALWAYS_INSIDE || left + 4 <= GRID);
      if (inside) results.put(corner + slot_of(0, r, j), y[r]);
    }
  }
}

// Stages every channel of STAGED_TILES tiles at a time, and replaces the points by their products with the kernel. A
// thread takes 4 outputs of PRODUCT_ROWS tiles at one point, and all that read those rows are in its warp.
template <class To>
INLINE void convolve_in_place(const float* images, int tiles, const float* kernel, const To& results) {
  constexpr int BLOCK = TEAMS * THREADS, STRIDE = STAGED_TILES * WIDTH;
  constexpr int BANDS = STAGED_TILES ? STAGED_TILES / PRODUCT_ROWS : 1, TASKS = POINTS * BANDS * QUADS;
  float* points = shared_floats();
  ROLLED for (int first = 0; first < BLOCK_IMAGES * IMAGE_TILES; first += STAGED_TILES) {
    const int staged = smaller(STAGED_TILES, tiles - first) * WIDTH;
    share_out<STRIDE, BLOCK>([&](unsigned at) {
      if (at < staged) to_points<6, STRIDE>(images, first + at / WIDTH, at % WIDTH, points + at);
    });
    __syncthreads();
    // A whole warp must reach __syncwarp, so threads past the last task repeat it and store nothing.
    ROLLED for (int turn = threadIdx.x; turn < (TASKS + 31) / 32 * 32; turn += BLOCK) {
      const unsigned task = smaller(turn, TASKS - 1), point = task / (BANDS * QUADS), column = task % QUADS * 4;
      // A thread's rows are BANDS apart, so that its neighbours read other banks of shared memory.
      float* rows = points + point * STRIDE + task / QUADS % BANDS * WIDTH;
      Four chains[PRODUCT_ROWS] = {};
      const float* matrix = kernel + point * MATRIX + column;
      row_tile<PRODUCT_ROWS, BANDS * WIDTH, PRODUCT_AHEAD, PRODUCT_UNROLL>(chains, rows, matrix, CHANNELS);
      __syncwarp();
      if (turn < TASKS) store_tile<PRODUCT_ROWS, BANDS * WIDTH>(chains, rows + column, PRODUCT_ROWS);
    }
    __syncthreads();
    // No barrier follows, because the next to_points overwrites only what this thread reads here.
    share_out<STRIDE, BLOCK>([&](unsigned at) {
      if (at < staged) from_points<STRIDE>(points + at, first + at / WIDTH, at % WIDTH, results);
    });
  }
}

// In convolve_by_slabs, SLAB threads take the results at one point. This calls `work(turn, point)` for each of theirs.
constexpr int POINT_TURNS = (POINTS + SLAB - 1) / SLAB;
template <class Work> INLINE void each_point(const Work& work) {
  UNROLL for (int turn = 0; turn < POINT_TURNS; turn++) {
    const int point = turn * SLAB + threadIdx.x / SLAB;
    if (point < POINTS) work(turn, point);
  }
}

// For any width: stages SLAB channels of SLAB tiles at a time, and keeps the chains of SLAB outputs in registers, so
// the input is transformed again for each SLAB outputs.
template <class To>
INLINE void convolve_by_slabs(const float* images, int tiles, const float* kernel, const To& results) {
  static_assert(THREADS == SLAB * SLAB && SLAB == 16, "a thread is a channel of a tile, and 4 x 4 results at a point");
  constexpr int SLABS = WIDTH / SLAB;
  const int lane = threadIdx.x % SLAB, column = lane % 4 * 4;
  float *points = shared_floats(), *rows = points + lane / 4 * SLAB;
  ROLLED for (int task = 0; task < (tiles + SLAB - 1) / SLAB * SLABS; task++) {
    const int tile = task / SLABS * SLAB + threadIdx.x / SLAB, out = task % SLABS * SLAB;
    Four chains[POINT_TURNS][4] = {};
    ROLLED for (int in = 0; in < WIDTH; in += SLAB) {
      if (tile < tiles) to_points<6, THREADS>(images, tile, in + lane, points + threadIdx.x);
      __syncthreads();
      each_point([&](int turn, int point) {
        const float* matrix = kernel + point * MATRIX + in * WIDTH + out + column;
        const int depth = CHANNELS % SLAB ? smaller(SLAB, CHANNELS - in) : SLAB;
        row_tile<4, 4 * SLAB, 4, 1>(chains[turn], rows + point * THREADS, matrix, depth);
      });
      __syncthreads();
    }
    each_point([&](int turn, int point) { store_tile<4, 4 * SLAB>(chains[turn], rows + point * THREADS + column, 4); });
    __syncthreads();
    // No barrier follows, because the next task's to_points overwrites only what this thread reads here.
    if (tile < tiles) from_points<THREADS>(points + threadIdx.x, tile, out + lane, results);
  }
}

// Convolves `count` consecutive images, by a block. The kernel is [point][in][width]. Where fewer tiles are left than
// are staged at a time, the other rows hold stale values that reach no result.
template <class To>
INLINE void hidden_convolve(const float* images, int count, const float* kernel, const To& results) {
  if constexpr (STAGED_TILES > 0) {
    convolve_in_place(images, count * IMAGE_TILES, kernel, results);
  } else {
    convolve_by_slabs(images, count * IMAGE_TILES, kernel, results);
  }
}

// partials[group][point][in][width]: each group's gradient at the points. A block takes PIECE_IN inputs and PIECE_OUT
// outputs of one group. Some of its threads stage the inputs of PIECE_TILES tiles, and others their errors. Then each
// takes 4 * IN_QUADS inputs and 8 outputs at one point. Blocks: groups * WIDTH / PIECE_IN * WIDTH / PIECE_OUT.
BOUNDED_KERNEL(PIECE_THREADS, PIECE_BLOCKS)
hidden_gradients(Offset arena, int images, const float* __restrict__ inputs, const float* __restrict__ dz,
                 float* __restrict__ partials) {
  constexpr int TEAM = PIECE_THREADS / POINTS, COLUMNS = PIECE_OUT / 8, IN_QUADS = PIECE_IN / 4 / (TEAM / COLUMNS);
  constexpr int INS = PIECE_TILES * PIECE_IN;
  const int out = blockIdx.x % (WIDTH / PIECE_OUT) * PIECE_OUT, piece = blockIdx.x / (WIDTH / PIECE_OUT);
  const int in = piece % (WIDTH / PIECE_IN) * PIECE_IN, group = piece / (WIDTH / PIECE_IN);
  const int tiles = smaller(GROUP, images - group * GROUP) * IMAGE_TILES;
  const unsigned point = threadIdx.x / TEAM, row = threadIdx.x % TEAM / COLUMNS * 4, column = threadIdx.x % COLUMNS * 4;
  const Offset start = blockIdx.y * arena + Offset(group) * GROUP * SLOTS;
  float* points = shared_floats();
  Four chains[IN_QUADS][2][4] = {};
  ROLLED for (int first = 0; first < tiles; first += PIECE_TILES) {
    const int staged = smaller(PIECE_TILES, tiles - first);
    const unsigned at = threadIdx.x, error = at - INS;
    if (at < staged * PIECE_IN) {
      to_points<4, PIECE_STRIDE>(inputs + start, first + at / PIECE_IN, in + at % PIECE_IN, points + at);
    } else if (error < staged * PIECE_OUT) {
      to_points<6, PIECE_STRIDE>(dz + start, first + error / PIECE_OUT, out + error % PIECE_OUT, points + at);
    }
    __syncthreads();
#pragma unroll 2
    for (int tile = 0; tile < staged; tile++) {
      const float* ins = points + point * PIECE_STRIDE + tile * PIECE_IN + row;
      const float* outs = points + point * PIECE_STRIDE + INS + tile * PIECE_OUT + column;
      UNROLL for (int i = 0; i < IN_QUADS; i++) {
        UNROLL for (int o = 0; o < 2; o++) {
          outer_product(chains[i][o], load4(ins + i * PIECE_IN / IN_QUADS), load4(outs + o * PIECE_OUT / 2));
        }
      }
    }
    __syncthreads();
  }
  float* matrix = of_run(partials, arena) + Offset(group * POINTS + point) * MATRIX + out + column;
  UNROLL for (int i = 0; i < IN_QUADS; i++) {
    const int top = in + row + i * PIECE_IN / IN_QUADS;
    UNROLL for (int o = 0; o < 2; o++) {
      store_tile<4, WIDTH>(chains[i][o], matrix + top * WIDTH + o * PIECE_OUT / 2, CHANNELS - top);
    }
  }
}

// The first layer of one image, by a block. A thread takes four outputs at four consecutive places of the plane.
template <class To> INLINE void first_convolve(const float* in, const float* kernel, const To& results) {
  constexpr int ROWS_AT_ONCE = INPUTS == 1 ? 3 : 1;
  share_out<(GRID * LINE + 3) / 4 * QUADS>([&](unsigned task) {
    const int at = task / QUADS * 4, column = task % QUADS * 4;
    Four chains[4] = {};
#pragma unroll ROWS_AT_ONCE
    for (int r = 0; r < 3; r++) {
#pragma unroll ROWS_AT_ONCE
      for (int c = 0; c < 3; c++) {
#pragma unroll 3
        for (int i = 0; i < INPUTS; i++) {
          Four values;
          UNROLL for (int v = 0; v < 4; v++) values.at[v] = planar_tap(in + i * PLANE, at + (r - 1) * LINE + c - 1 + v);
          outer_product(chains, values, load4(kernel + ((3 * r + c) * INPUTS + i) * WIDTH + column));
        }
      }
    }
    UNROLL for (unsigned v = 0; v < 4; v++) {
      if (in_image(at + v)) results.put(slot_of(column, (at + v) / LINE, (at + v) % LINE), chains[v]);
    }
  });
}

// partials[image][tap][input][width]: each image's gradient of the first kernel. A thread takes one row of taps of one
// input and output. Threads: images * 3 * INPUTS * WIDTH.
KERNEL first_gradients(Offset arena, int images, const float* __restrict__ in, const float* __restrict__ dz,
                       float* __restrict__ partials) {
  constexpr int AT_ONCE = GRID <= 32 ? GRID : 16, LINES_AT_ONCE = GRID <= 16 ? 2 : 1;
  const unsigned task = thread_index(), out = task % WIDTH, i = task / WIDTH % INPUTS, r = task / (WIDTH * INPUTS) % 3;
  const Offset image = task / (3 * INPUTS * WIDTH);
  if (image >= images) return;
  const float* plane = of_run(in, arena) + image * INPUT + i * PLANE;
  dz = of_run(dz, arena) + image * SLOTS + out;
  float chains[3] = {};
#pragma unroll LINES_AT_ONCE
  for (int y = 0; y < GRID; y++) {
    const float* line = plane + (y + r ? y + int(r) - 1 : GRID) * LINE;  // the line after the last holds zeros
    float left = 0.f, middle = line[0];
#pragma unroll AT_ONCE
    for (int x = 0; x < GRID; x++) {
      const float right = line[x + 1], error = dz[slot_of(0, y, x)];
      chains[0] = madd(left, error, chains[0]);
      chains[1] = madd(middle, error, chains[1]);
      chains[2] = madd(right, error, chains[2]);
      left = middle, middle = right;
    }
  }
  partials = of_run(partials, arena) + image * 9 * INPUTS * WIDTH;
  UNROLL for (int c = 0; c < 3; c++) partials[((3 * r + c) * INPUTS + i) * WIDTH + out] = chains[c];
}
