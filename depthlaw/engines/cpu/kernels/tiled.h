// Winograd convolution for many channels. Images are [row][column][width], and channels fill the vector lanes.
// A group of images becomes `points`: for each of the 36 points a matrix [tile][width], and a layer is 36 products.
// WIDTH is s.width where the compiler should know it, and otherwise 0.

struct Tiles {
  float* points;       // POINTS + 1 matrices
  float* other;        // POINTS matrices
  float* lines;        // [6][4 * tiles + 2][width]: a row of tiles, transformed along one axis
  const float* zeros;  // a row that lies outside the image
  float* discard;      // the same, to write to
  ptrdiff_t stride;    // from one point's matrix to the next
};

// Where the grid is not a multiple of 4, the last tile along each axis hangs over the edge. Its last point then meets
// only zeros and outputs past the edge, so that point's matrix leaves the tile out: a sixth of the products at 7 x 7.
INLINE ptrdiff_t tiles_with(const Shape& s, int point) { return s.tiles - (point == 5 && s.grid % 4); }

// A row of tiles of one image, in the six matrices that share a point down the columns.
struct Strip {
  ptrdiff_t first, last;  // where it starts in the first five, and in the sixth
  INLINE Strip(const Shape& s, const Tiles& t, ptrdiff_t width, int point, int image, int row) {
    const ptrdiff_t before = image * tiles_with(s, point) + row;
    first = 6 * point * t.stride + before * s.tiles * width;
    last = (6 * point + 5) * t.stride + before * tiles_with(s, 5) * width;
  }
};

template <int SIDE, bool WHOLE>
INLINE void tile_to_points(const float* from, float* to, float* last, ptrdiff_t width, ptrdiff_t stride) {
  UNROLL for (ptrdiff_t c = 0; c < 16; c += LANES) {
    Vec x[SIDE], y[6];
    UNROLL for (int j = 0; j < SIDE; j++) x[j] = load(from + j * width + c), hold(x[j]);
    SIDE == 6 ? winograd::input(x, y) : winograd::spread(x, y);
    UNROLL for (int j = 0; j < 5; j++) store(to + j * stride + c, y[j]);
    if (WHOLE) store(last + c, y[5]);
  }
}

// One image of a group to points, down each column and then along each row. SIDE is 6 for winograd::input, whose tiles
// overlap by their border, and 4 for winograd::spread.
template <int WIDTH, int SIDE>
__attribute__((noinline)) void to_points(const Shape& shape, const Tiles& tiles, const float* image, int number,
                                         float* points) {
  constexpr int BORDER = SIDE == 6;
  const Shape s = shape;
  const Tiles t = tiles;
  const ptrdiff_t width = WIDTH ? WIDTH : s.width, row = s.grid * width, line = (4 * s.tiles + 2) * width;
  for (int band = 0; band < s.tiles; band++) {
    const float* rows[SIDE];
    UNROLL for (int r = 0; r < SIDE; r++) {
      const int y = 4 * band - BORDER + r;
      rows[r] = y < 0 || y >= s.grid ? t.zeros : image + y * row;
    }
#pragma GCC unroll 2
    for (ptrdiff_t at = 0; at < row; at += LANES) {
      Vec x[SIDE], y[6];
      UNROLL for (int r = 0; r < SIDE; r++) x[r] = load(rows[r] + at), hold(x[r]);
      SIDE == 6 ? winograd::input(x, y) : winograd::spread(x, y);
      UNROLL for (int i = 0; i < 6; i++) store(t.lines + i * line + width + at, y[i]);
    }
    for (int i = 0; i < 6 && band < tiles_with(s, i); i++) {
      const Strip strip(s, t, width, i, number, band);
      const float* from = t.lines + i * line + (1 - BORDER) * width;
      float *to = points + strip.first, *last = points + strip.last;
      for (ptrdiff_t tile = tiles_with(s, 5); tile > 0; tile--, from += 4 * width, to += width, last += width) {
        forget(from);
        for (ptrdiff_t c = 0; c < width; c += 16) {
          tile_to_points<SIDE, true>(from + c, to + c, last + c, width, t.stride);
        }
      }
      for (ptrdiff_t c = 0; s.grid % 4 && c < width; c += 16) {
        tile_to_points<SIDE, false>(from + c, to + c, nullptr, width, t.stride);
      }
    }
  }
}

template <bool WHOLE>
INLINE void tile_from_points(const float* from, const float* last, float* to, ptrdiff_t width, ptrdiff_t stride) {
  UNROLL for (ptrdiff_t c = 0; c < 16; c += LANES) {
    Vec x[6], y[4];
    UNROLL for (int j = 0; j < 5; j++) x[j] = load(from + j * stride + c), hold(x[j]);
    x[5] = WHOLE ? load(last + c) : Vec{};
    winograd::output(x, y);
    UNROLL for (int j = 0; j < 3 + WHOLE; j++) store(to + j * width + c, y[j]);
  }
}

// Points to one image of a group, along each row and then down each column.
template <int WIDTH>
__attribute__((noinline)) void from_points(const Shape& shape, const Tiles& tiles, const float* points, int number,
                                           float* image) {
  const Shape s = shape;
  const Tiles t = tiles;
  const ptrdiff_t width = WIDTH ? WIDTH : s.width, row = s.grid * width, line = (4 * s.tiles + 2) * width;
  float* const lines = t.lines + width;
  for (int band = 0; band < s.tiles; band++) {
    for (int i = 0; i < 6 && band < tiles_with(s, i); i++) {
      const Strip strip(s, t, width, i, number, band);
      const float *from = points + strip.first, *last = points + strip.last;
      float* to = lines + i * line;
      for (ptrdiff_t tile = tiles_with(s, 5); tile > 0; tile--, from += width, last += width, to += 4 * width) {
        for (ptrdiff_t c = 0; c < width; c += 16) tile_from_points<true>(from + c, last + c, to + c, width, t.stride);
      }
      for (ptrdiff_t c = 0; s.grid % 4 && c < width; c += 16) {
        tile_from_points<false>(from + c, nullptr, to + c, width, t.stride);
      }
    }
    float* rows[4];
    UNROLL for (int r = 0; r < 4; r++) rows[r] = 4 * band + r < s.grid ? image + (4 * band + r) * row : t.discard;
#pragma GCC unroll 2
    for (ptrdiff_t at = 0; at < row; at += LANES) {
      Vec x[6], y[4];
      UNROLL for (int i = 0; i < 6; i++) x[i] = load(lines + i * line + at), hold(x[i]);
      winograd::output(x, y);
      UNROLL for (int r = 0; r < 4; r++) store(rows[r] + at, y[r]);
    }
  }
  // to_points reads the columns past the image's edge as zeros.
  for (int i = 0; i < 6; i++) {
    for (ptrdiff_t at = row; at < (4 * s.tiles - 1) * width; at += LANES) store(lines + i * line + at, Vec{});
  }
}

// A wide layer's products fetch the next point's matrices. At 16 channels the processor does that in time by itself, so
// they fetch the images that come next, which in a deep stack have left the cache.
using NextImages = Ahead<2, 2>;
template <int WIDTH> using NextMatrices = Ahead<WIDTH != 16>;
template <int WIDTH> INLINE auto& to_fetch(NextImages& images, NextMatrices<WIDTH>& matrices) {
  if constexpr (WIDTH == 16) return images;
  else return matrices;
}

INLINE int rows_at(const Shape& s, int point, int images) {
  return images * tiles_with(s, point / 6) * tiles_with(s, point % 6);
}

// Moves the points at t.points + t.stride through a layer. Each result lands on the matrix that was just used up,
// which is still in the cache, so they end at t.points. The kernel is [point][in][width].
template <int WIDTH>
__attribute__((noinline)) void points_forward(const Shape& s, const Tiles& t, int images, const float* kernel,
                                              NextImages next) {
  const ptrdiff_t width = WIDTH ? WIDTH : s.width;
  const int channels = WIDTH ? WIDTH : s.channels;
  for (int point = 0; point < POINTS; point++, kernel += channels * width) {
    float* result = t.points + point * t.stride;
    const int rows = rows_at(s, point, images);
    NextMatrices<WIDTH> matrices = {kernel + channels * width, result + 2 * t.stride};
    multiply<Into::Replace>({result + t.stride, width, 1, kernel, result, rows, channels, width},
                            to_fetch<WIDTH>(next, matrices));
  }
}

// t.points holds the errors at a layer's output and t.other its input, spread. Adds the group's gradient at each
// point, and leaves the errors at the layer's input in t.other.
template <int WIDTH>
__attribute__((noinline)) void points_backward(const Shape& s, const Tiles& t, int images, const float* turned,
                                               float* gradient, NextImages next) {
  const ptrdiff_t width = WIDTH ? WIDTH : s.width;
  const int channels = WIDTH ? WIDTH : s.channels;
  for (int point = 0; point < POINTS; point++, turned += channels * width, gradient += channels * width) {
    const float* errors = t.points + point * t.stride;
    float* other = t.other + point * t.stride;
    const int rows = rows_at(s, point, images);
    NextMatrices<WIDTH> weights = {turned, gradient + channels * width}, points = {other + t.stride, errors + t.stride};
    multiply<Into::Add>({other, 1, width, errors, gradient, channels, rows, width}, weights);
    multiply<Into::Replace>({errors, width, 1, turned, other, rows, channels, width}, to_fetch<WIDTH>(next, points));
  }
}

// [tap][in][width] to [point][in][width].
void kernel_to_points(const Shape& s, const float* kernel, float* points) {
  const ptrdiff_t matrix = s.channels * s.width;
  for (ptrdiff_t at = 0; at < matrix; at += LANES) {
    Vec taps[9], out[POINTS];
    for (int tap = 0; tap < 9; tap++) taps[tap] = load(kernel + tap * matrix + at);
    winograd::kernel_points(taps, out);
    for (int point = 0; point < POINTS; point++) store(points + point * matrix + at, out[point]);
  }
}

// Turns the gradient at the points, which belongs to the turned kernel, into the kernel's. Clears the points.
void points_to_gradient(const Shape& s, float* points, float* gradient) {
  const ptrdiff_t matrix = s.channels * s.width;
  for (ptrdiff_t at = 0; at < matrix; at += LANES) {
    Vec in[POINTS], taps[9];
    for (int point = 0; point < POINTS; point++) in[point] = load(points + point * matrix + at);
    winograd::kernel_gradient(in, taps);
    for (int tap = 0; tap < 9; tap++) store(gradient + (8 - tap) * matrix + at, taps[tap]);
  }
  memset(points, 0, 4 * POINTS * matrix);
}

// The first layer has too few inputs for Winograd. It is a plain product with the image shifted by each tap:
// patches[tap][input][position]. What falls outside the image is never written, and stays zero.
void tiled_input(const Shape& s, const float* image, float* patches) {
  const int g = s.grid;
  for (int tap = 0; tap < 9; tap++) {
    int dy = tap / 3 - 1, dx = tap % 3 - 1, x = dx < 0;
    for (int i = 0; i < s.inputs; i++, patches += g * g) {
      for (int y = dy < 0; y < g - (dy > 0); y++) {
        memcpy(patches + y * g + x, image + (i * g + y + dy) * g + x + dx, 4 * (g - (dx != 0)));
      }
    }
  }
}
