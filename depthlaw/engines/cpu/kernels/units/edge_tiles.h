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

// Calls `work(short_rows, short_columns)`, with constants for a tile that has no short axis so that it is not slowed.
template <class Work> INLINE void with_axes(const Tile& tile, const Work& work) {
  if (tile.short_rows || tile.short_columns) work(tile.short_rows, tile.short_columns);
  else work(false, false);
}
