// Winograd convolution for many channels. The points never leave the chip: a block stages SLAB channels of SLAB tiles
// at a time in shared memory, as [point][tile][channel], and keeps the chains of their products in registers.
//
// For a transform, a thread takes one channel of one tile. For the products, a team of SLAB threads takes the
// SLAB x SLAB results at one point, and the teams share out the points in POINT_TURNS turns.

static_assert(THREADS == SLAB * SLAB && SLAB == 16, "a thread is a channel of a tile, and 4 x 4 results of a team");
constexpr int POINT_TURNS = (POINTS + SLAB - 1) / SLAB, SLABS = (WIDTH + SLAB - 1) / SLAB, QUADS = WIDTH / 4;

INLINE float* staging() {
  __shared__ Four floats[POINTS * THREADS / 4];
  return (float*)floats;
}

// Calls `work(turn, point)` for each point of this thread's team.
template <class Work> INLINE void each_point(const Work& work) {
  UNROLL for (int turn = 0; turn < POINT_TURNS; turn++) {
    const int point = turn * SLAB + threadIdx.x / SLAB;
    if (point < POINTS) work(turn, point);
  }
}

// Stages one channel of one tile at this thread's place: down each column and then along each row. Tiles are numbered
// on through consecutive images. SIDE is 6 for winograd::input, whose tiles overlap by their border, and 4 for
// winograd::spread.
template <int SIDE> INLINE void to_points(const float* images, int tile, int channel) {
  constexpr int BORDER = SIDE == 6;
  const int top = tile % IMAGE_TILES / TILES * 4 - BORDER, left = tile % TILES * 4 - BORDER;
  const int corner = tile / IMAGE_TILES * SLOTS + slot_of(channel, top, left);
  float lines[6][SIDE], x[SIDE], y[6];
  UNROLL for (int j = 0; j < SIDE; j++) {
    UNROLL for (int r = 0; r < SIDE; r++) {
      bool inside = unsigned(top + r) < unsigned(GRID) && unsigned(left + j) < unsigned(GRID);
      x[r] = inside ? images[corner + slot_of(0, r, j)] : 0.f;
    }
    SIDE == 6 ? winograd::input(x, y) : winograd::spread(x, y);
    UNROLL for (int i = 0; i < 6; i++) lines[i][j] = y[i];
  }
  UNROLL for (int i = 0; i < 6; i++) {
    SIDE == 6 ? winograd::input(lines[i], y) : winograd::spread(lines[i], y);
    UNROLL for (int j = 0; j < 6; j++) staging()[(6 * i + j) * THREADS + threadIdx.x] = y[j];
  }
}

// Turns the points at this thread's place into one channel of one tile: along each row and then down each column.
template <class Store> INLINE void from_points(int tile, int channel, const Store& store) {
  const int top = tile % IMAGE_TILES / TILES * 4, left = tile % TILES * 4;
  const int corner = tile / IMAGE_TILES * SLOTS + slot_of(channel, top, left);
  float lines[6][4], x[6], y[4];
  UNROLL for (int i = 0; i < 6; i++) {
    UNROLL for (int j = 0; j < 6; j++) x[j] = staging()[(6 * i + j) * THREADS + threadIdx.x];
    winograd::output(x, lines[i]);
  }
  UNROLL for (int j = 0; j < 4; j++) {
    UNROLL for (int i = 0; i < 6; i++) x[i] = lines[i][j];
    winograd::output(x, y);
    UNROLL for (int r = 0; r < 4; r++) {
      if (GRID % 4 == 0 || (top + r < GRID && left + j < GRID)) store(corner + slot_of(0, r, j), y[r]);
    }
  }
}

// Convolves `count` consecutive images, by a block, and calls `store(slot, value)` with each result. The kernel is
// [point][in][width]. Where fewer than SLAB tiles are left, the other rows hold stale values that reach no result.
template <class Store>
INLINE void tiled_convolve(const float* images, int count, const float* kernel, const Store& store) {
  // A thread's four rows are 4 apart, so that its neighbours read other banks of shared memory.
  const int lane = threadIdx.x % SLAB, row = lane / 4, column = lane % 4 * 4, tiles = count * IMAGE_TILES;
  ROLLED for (int task = 0; task < (tiles + SLAB - 1) / SLAB * SLABS; task++) {
    const int tile = task / SLABS * SLAB + threadIdx.x / SLAB, out = task % SLABS * SLAB;
    Four chains[POINT_TURNS][4] = {};
    ROLLED for (int in = 0; in < WIDTH; in += SLAB) {
      if (tile < tiles) to_points<6>(images, tile, in + lane);
      __syncthreads();
      each_point([&](int turn, int point) {
        row_tile<4 * SLAB, CHANNELS % 4 != 0>(chains[turn], staging() + point * THREADS + row * SLAB,
                                              kernel + point * MATRIX + in * WIDTH + out + column,
                                              CHANNELS % SLAB ? smaller(SLAB, CHANNELS - in) : SLAB, 4);
      });
      __syncthreads();
    }
    each_point([&](int turn, int point) {
      store_tile<4 * SLAB>(chains[turn], staging() + point * THREADS + row * SLAB + column, 4);
    });
    __syncthreads();
    // No barrier follows, because the next task's to_points overwrites only what this thread reads here.
    if (tile < tiles) from_points(tile, out + lane, store);
  }
}

// partials[group][point][in][width]: each group's gradient at the points. A block takes SLAB inputs and SLAB outputs
// of one group. Half of its threads stage the inputs of some tiles, and the other half their errors.
// Blocks: groups * SLABS * SLABS.
KERNEL point_gradients(Offset arena, int images, const float* __restrict__ inputs, const float* __restrict__ dz,
                       float* __restrict__ partials) {
  if constexpr (TILED) {
    constexpr int HALF = SLAB / 2;
    const int out = blockIdx.x % SLABS * SLAB, in = blockIdx.x / SLABS % SLABS * SLAB;
    const int group = blockIdx.x / SLABS / SLABS;
    const int lane = threadIdx.x % SLAB, row = lane / 4 * 4, column = lane % 4 * 4;
    const int tiles = smaller(GROUP, images - group * GROUP) * IMAGE_TILES;
    const Offset start = Offset(group) * GROUP * SLOTS;
    Four chains[POINT_TURNS][4] = {};
    ROLLED for (int first = 0; first < tiles; first += HALF) {
      const int tile = first + threadIdx.x / SLAB % HALF;
      if (tile < tiles && threadIdx.x < THREADS / 2) to_points<4>(of_run(inputs, arena) + start, tile, in + lane);
      if (tile < tiles && threadIdx.x >= THREADS / 2) to_points<6>(of_run(dz, arena) + start, tile, out + lane);
      __syncthreads();
      each_point([&](int turn, int point) {
        const float* staged = staging() + point * THREADS;
        column_tile<SLAB>(chains[turn], staged + row, staged + HALF * SLAB + column, smaller(HALF, tiles - first));
      });
      __syncthreads();
    }
    each_point([&](int turn, int point) {
      float* matrix = of_run(partials, arena) + Offset(group * POINTS + point) * MATRIX;
      store_tile<WIDTH>(chains[turn], matrix + (in + row) * WIDTH + out + column, CHANNELS - in - row);
    });
  }
}

// The first layer is a plain product with patches[position][tap][input]. A block takes `count` consecutive images.
INLINE void first_convolve(const float* patches, int count, const float* kernel, float* out) {
  constexpr int TASKS = (POSITIONS + 3) / 4 * QUADS;
  ROLLED for (int task = threadIdx.x; task < count * TASKS; task += THREADS) {
    const int image = task / TASKS, row = task % TASKS / QUADS * 4, column = task % QUADS * 4;
    Four chains[4] = {};
    row_tile<PATCH, INPUTS % 4 != 0>(chains, patches + image * INPUT + row * PATCH, kernel + column, 9 * INPUTS,
                                     POSITIONS - row);
    store_tile<WIDTH>(chains, out + image * SLOTS + row * WIDTH + column, POSITIONS - row);
  }
}

// gradients[image][tap][input][width]
INLINE void first_gradient(const float* patches, int count, const float* dz, float* gradients) {
  constexpr int SIZE = 9 * INPUTS * WIDTH;
  ROLLED for (int at = threadIdx.x; at < count * SIZE; at += THREADS) {
    const float *input = patches + at / SIZE * INPUT + at % SIZE / WIDTH, *error = dz + at / SIZE * SLOTS + at % WIDTH;
    float chain = 0.f;
#pragma unroll 8
    for (int p = 0; p < POSITIONS; p++) chain = madd(input[p * PATCH], error[p * WIDTH], chain);
    gradients[at] = chain;
  }
}
