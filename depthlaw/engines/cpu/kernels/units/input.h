// Gathers a chunk's images into packs, and makes their moves on the way.

struct MovedImage {
  const float* pixels;  // [channel][row][column]
  int down, right, mirrored;

  INLINE int source_row(int y, int side) const { return reflect(y - down, side); }
  INLINE int source_column(int x, int side) const { return reflect((mirrored ? side - 1 - x : x) - right, side); }
};

// Says where a run of LANES columns of LANES images comes from. Reflection folds such a run onto itself, so each
// image's columns lie within one vector of its source.
struct ColumnRun {
  Ints lanes[LANES];
  int starts[LANES];

  void find(const MovedImage* images, int x, int side) {
    for (int i = 0; i < LANES; i++) {
      int start = side - LANES;
      for (int lane = 0; lane < LANES; lane++) {
        start = smaller(start, lanes[i][lane] = images[i].source_column(x + lane, side));
      }
      lanes[i] -= start, starts[i] = start;
    }
  }
};

// Gathers LANES images whose side is at least LANES into one vector of each pack, which starts at `to.data`.
void gather_by_vectors(const MovedImage* images, const Images& to, ColumnRun* runs) {
  const int side = to.side, count = divide_up(side, LANES), ahead = divide_up(128, side) * side;
  const auto first_column = [&](int run) LAMBDA { return smaller(run * LANES, side - LANES); };
  for (int run = 0; run < count; run++) runs[run].find(images, first_column(run), side);
  for (ptrdiff_t channel = 0; channel < to.channels; channel++) {
    for (int y = 0; y < side; y++) {
      const float* rows[LANES];
      for (int i = 0; i < LANES; i++) {
        rows[i] = images[i].pixels + (channel * side + images[i].source_row(y, side)) * side;
      }
      for (int run = 0; run < count; run++) {
        const auto moved = [&](int i) LAMBDA {
          const float* from = rows[i] + runs[run].starts[i];
          __builtin_prefetch(from + ahead, 0, 2);
          return permute(load(from), runs[run].lanes[i]);
        };
        transpose(moved, to.at(y, first_column(run)) + channel * CHUNK, to.pixel());
      }
    }
  }
}

void gather_by_pixels(const MovedImage& image, const Images& to) {
  const int side = to.side;
  for (int y = 0; y < side; y++) {
    for (int x = 0; x < side; x++) {
      const float* pixel = image.pixels + image.source_row(y, side) * side + image.source_column(x, side);
      for (int channel = 0; channel < to.channels; channel++) {
        to.at(y, x)[channel * CHUNK] = pixel[channel * side * side];
      }
    }
  }
}

void light_and_erase(const Move* moves, const Images& images) {
  float gains[CHUNK], offsets[CHUNK];
  bool is_lit = false;
  for (int i = 0; i < CHUNK; i++)
    gains[i] = moves[i].gain(), offsets[i] = moves[i].offset(), is_lit |= moves[i].is_lit();
  for (int y = 0; is_lit && y < images.side; y++) {
    for (float *pack = images.at(y, 0), *end = images.at(y, images.side); pack < end; pack += CHUNK) {
      UNROLL for (int i = 0; i < CHUNK; i += LANES)
          store(pack + i, madd(load(pack + i), load(gains + i), load(offsets + i)));
    }
  }
  for (int i = 0; i < CHUNK; i++) {
    const Move& move = moves[i];
    const int left = larger(0, move.left), right = smaller(images.side, move.left + move.erased);
    for (int y = larger(0, move.top); y < smaller(images.side, move.top + move.erased); y++) {
      for (float *pack = images.at(y, left), *end = images.at(y, right); pack < end; pack += CHUNK) pack[i] = 0.f;
    }
  }
}

// Gathers the `count` images from place `first` of the call's order. Spare lanes repeat the last of them.
NOINLINE void gather_images(const UnitCall& call, int first, int count, const Images& to, ColumnRun* runs) {
  MovedImage images[CHUNK];
  Move moves[CHUNK];
  for (int i = 0; i < CHUNK; i++) {
    const ptrdiff_t place = first + smaller(i, count - 1);
    images[i] = {call.images + ptrdiff_t(call.order[place]) * to.channels * to.side * to.side, 0, 0, 0};
    moves[i] = call.moves ? ((const Move*)call.moves)[place] : Move{};
    images[i].down = moves[i].down, images[i].right = moves[i].right, images[i].mirrored = moves[i].mirrored;
  }
  if (to.side >= LANES) {
    for (int i = 0; i < CHUNK; i += LANES) gather_by_vectors(images + i, to.stored_at(to.data + i), runs);
  } else {
    for (int i = 0; i < CHUNK; i++) gather_by_pixels(images[i], to.stored_at(to.data + i));
  }
  light_and_erase(moves, to);
}
