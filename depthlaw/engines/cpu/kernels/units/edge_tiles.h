// A tile that hangs over the edge of an image has fewer than 4 outputs along that axis, and needs fewer points.
// With 1 or 2 outputs it is short: it takes F(2, 3) at the points 0, A, -A and infinity, scaled so that the kernel's
// points stay the same. With 1 or 3 outputs, the point at infinity meets only zeros and outputs past the edge.

// Tiles are numbered in row-major order.
struct Tile {
  int y, x;  // This is the position of the top left output.
  bool short_rows, short_columns;
  uint64_t points;  // Bit 6 * i + j is set if the tile needs point i down the columns and j along the rows.

  Tile() = default;
  INLINE Tile(int number, int across, int side) : y(number / across * 4), x(number % across * 4) {
    constexpr uint64_t ALONG[4] = {007, 047, 037, 077};
    constexpr uint64_t DOWN[4] = {0000000010101, 0010000010101, 0000101010101, 0010101010101};
    short_rows = side - y <= 2, short_columns = side - x <= 2;
    points = DOWN[smaller(side - y, 4) - 1] * ALONG[smaller(side - x, 4) - 1];
  }
};

// These do what winograd::input, spread and output do, for a short axis. They leave the points B and -B at zero.
INLINE void short_input(const Vec* x, Vec* out) {
  using namespace winograd;
  out[0] = scaled_add(A2 * B2, x[0], -B2 * x[2]);
  out[1] = (A2 - B2) * scaled_add(A, x[1], x[2]);
  out[2] = (A2 - B2) * scaled_add(-A, x[1], x[2]);
  out[3] = out[4] = Vec{};
  out[5] = scaled_add(-A2, x[1], x[3]);
}

INLINE void short_spread(const Vec* y, Vec* out) {
  out[0] = y[0];
  out[1] = scaled_add(winograd::A, y[1], y[0]);
  out[2] = scaled_add(-winograd::A, y[1], y[0]);
  out[3] = out[4] = Vec{};
  out[5] = y[1];
}

INLINE void short_output(const Vec* m, Vec* out) {
  out[0] = m[0] + (m[1] + m[2]);
  out[1] = scaled_add(winograd::A, m[1] - m[2], m[5]);
  out[2] = out[3] = Vec{};
}

// Transforms SIDE values to 6 points along one axis. SIDE is 6 for a tile's inputs, and 4 for values to spread.
template <int SIDE> INLINE void to_axis_points(const Vec* values, Vec* points, bool is_short) {
  if constexpr (SIDE == 6) is_short ? short_input(values, points) : winograd::input(values, points);
  else is_short ? short_spread(values, points) : winograd::spread(values, points);
}

INLINE void from_axis_points(const Vec* points, Vec* outputs, bool is_short) {
  is_short ? short_output(points, outputs) : winograd::output(points, outputs);
}

// Calls `work(short_rows, short_columns)`, with constants for a tile that has no short axis so that it is not slowed.
template <class Work> INLINE void with_axes(const Tile& tile, const Work& work) {
  if (tile.short_rows || tile.short_columns) work(tile.short_rows, tile.short_columns);
  else work(false, false);
}
