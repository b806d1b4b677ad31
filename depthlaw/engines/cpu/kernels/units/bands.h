// A convolution takes a band of a few tiles at a time, so that their points stay in the cache.

struct Band {
  Tile tiles[BAND];
  int count;
  bool is_first;
  int rows_read, rows_done;  // The band reads no more rows than these, and with it these are complete.
};

// Calls `visit(band)` for each band of the tiles that cover the top left `covered` rows and columns.
template <class Visit>
INLINE void each_band(int side, int covered, const volatile int32_t* stop, const Visit& visit) {
  const int across = divide_up(covered, 4), tiles = across * across;
  for (int first = 0; first < tiles && !*stop; first += BAND) {
    Band band = {{}, smaller(BAND, tiles - first), first == 0, 0, 0};
    for (int i = 0; i < band.count; i++) band.tiles[i] = Tile(first + i, across, side);
    band.rows_read = smaller(side, band.tiles[band.count - 1].y + 5);
    band.rows_done = smaller(side, (first + band.count) / across * 4);
    visit(band);
  }
}

// Holds one thread's room for the convolutions.
struct ConvolutionRoom {
  float* points;          // These are a band's TilePoints.
  float* spread;          // These are a band's inputs at the points, for the kernel's gradient.
  float* results;         // These are a register tile's results at every point.
  float* lane_sums;       // These are packs of weights' gradients, whose images are still to be added up.
  float* lines;           // gradient_by_patches keeps the lines of a row of windows here.
  int32_t* line_sources;  // This says where in the input each float of a line comes from.
  const float* zeros;     // This stands in for a pixel outside the images.
  float* discard;         // Outputs outside the images are written here.
  const volatile int32_t* stop;
};
