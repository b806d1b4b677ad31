// A direct convolution mixes the terms of each position's window into its outputs, which is a matrix product. With a
// 1 x 1 kernel the terms are the input's channels. Each result is one chain, so no size here changes a bit.

constexpr int MIXED_POSITIONS = MOST_VECTORS / PARTS, MIXED_ROWS = most_rows(MOST_VECTORS);

// Calls `work(size)` with the size, which is from 1 to MOST, as a constant of the compiler's.
template <int N> struct Size {
  static constexpr int value = N;
};
template <int MOST, class Work> INLINE void with_size(int size, const Work& work) {
  if constexpr (MOST > 1) {
    if (size < MOST) return with_size<MOST - 1>(size, work);
  }
  work(Size<MOST>{});
}

// Holds a matrix in strips of rows that fit the registers. The first `tall` strips have one more row than the others.
struct Mixer {
  int terms, outputs;
  int strips, rows, tall;
  float* data;  // [strip][term][row]

  Mixer() = default;
  Mixer(int terms, int outputs) : terms(terms), outputs(outputs), data(nullptr) {
    strips = divide_up(outputs, MIXED_ROWS), rows = outputs / strips, tall = outputs % strips;
  }
  ptrdiff_t floats() const { return ptrdiff_t(terms) * outputs + LANES; }

  // Takes the matrix from `weights`, which are [term][output] with `stride` floats to a term.
  void fill(const float* weights, ptrdiff_t stride) const {
    float* to = data;
    for (int strip = 0; strip < strips; strip++) {
      const int height = rows + (strip < tall);
      for (int term = 0; term < terms; term++, to += height) {
        UNROLL for (int row = 0; row < MIXED_ROWS; row += LANES) store(to + row, load(weights + term * stride + row));
      }
      weights += height;
    }
  }
};

// Two runs of memory that will soon be needed. A product fetches a little more of each with every term.
struct Lookahead {
  const float* runs[2];
  ptrdiff_t floats[2];
};

struct Fetcher {
  const char* at[2];
  ptrdiff_t step[2];

  INLINE Fetcher(const Lookahead& ahead, int turns) {
    UNROLL for (int i = 0; i < 2; i++) {
      at[i] = (const char*)ahead.runs[i], step[i] = smaller(64, (4 * int(ahead.floats[i]) + turns - 1) / turns);
    }
  }
  INLINE void fetch() {
    UNROLL for (int i = 0; i < 2; i++) __builtin_prefetch(at[i], 0, 2), at[i] += step[i];
  }
};

template <int ROWS, int POSITIONS>
NOINLINE void mix_strips(const float* weights, int strips, const float* from, int terms, float* to, ptrdiff_t to_pixel,
                         Fetcher& given) {
  constexpr int VECTORS = POSITIONS * PARTS;
  const ptrdiff_t pixel = ptrdiff_t(terms) * CHUNK;
  Fetcher fetcher = given;
  for (; strips > 0; strips--, to += ROWS * CHUNK) {
    Vec chains[ROWS][VECTORS] = {};
    for (const float *right = from, *end = from + pixel; right < end; right += CHUNK, weights += ROWS) {
      fetcher.fetch();
      extend_chains(
          chains, [&](int r) LAMBDA { return splat<Vec>(weights[r]); },
          [&](int v) LAMBDA { return right + v / PARTS * pixel + v % PARTS * LANES; });
    }
    UNROLL for (int v = 0; v < VECTORS; v++) {
      UNROLL for (int r = 0; r < ROWS; r++)
          store(to + v / PARTS * to_pixel + r * CHUNK + v % PARTS * LANES, chains[r][v]);
    }
  }
  given = fetcher;
}

// from [count][term] -> to [count][output].
NOINLINE void mix(const Mixer& mixer, const float* from, int count, float* to, const Lookahead& ahead) {
  const ptrdiff_t to_pixel = ptrdiff_t(mixer.outputs) * CHUNK;
  Fetcher fetcher(ahead, divide_up(count, MIXED_POSITIONS) * mixer.strips * mixer.terms);
  for (ptrdiff_t at = 0; at < count; at += MIXED_POSITIONS) {
    const auto strips = [&](ptrdiff_t first_row, int rows, int many) LAMBDA {
      with_size<MIXED_POSITIONS>(count - at, [&](auto positions) LAMBDA {
        with_size<MIXED_ROWS>(rows, [&](auto height) LAMBDA {
          mix_strips<height.value, positions.value>(mixer.data + first_row * mixer.terms, many,
                                                    from + at * mixer.terms * CHUNK, mixer.terms,
                                                    to + at * to_pixel + first_row * CHUNK, to_pixel, fetcher);
        });
      });
    };
    if (mixer.tall) strips(0, mixer.rows + 1, mixer.tall);
    strips(mixer.tall * (mixer.rows + 1), mixer.rows, mixer.strips - mixer.tall);
  }
}

// The gradient of a matrix has the channels of one factor in its lanes. This says whether that is quicker for the
// terms than for the outputs, counting the padding of the lanes and the transposing.
INLINE bool terms_in_lanes(int terms, int outputs) {
  return round_up(terms, LANES) * (outputs + 8) <= round_up(outputs, LANES) * (terms + 8);
}

// Rows are the channels of one factor, vectors run through those of the other, and a chain is over positions and then
// images. It starts from zero or from `chains`, and ends there or, at the end of a strip, is added to `totals`.
struct OuterProducts {
  const float* left;  // [position][row] packs
  ptrdiff_t pixel;
  const float* right;  // [position][image][vector]
  int count;
  bool starts, ends, is_first_strip;
  float *chains, *totals;
  ptrdiff_t width;
  Fetcher* fetcher;

  template <int ROWS, int VECTORS> NOINLINE static void run(const OuterProducts& p, float*) {
    const ptrdiff_t width = p.width, pixel = p.pixel;
    const auto each = [&](const auto& visit) LAMBDA {
      UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int v = 0; v < VECTORS; v++) visit(r, v, r * width + v * LANES);
      }
    };
    Vec chains[ROWS][VECTORS] = {};
    if (const float* from = p.chains; !p.starts)
      each([&](int r, int v, ptrdiff_t at) LAMBDA { chains[r][v] = load(from + at); });
    Fetcher fetcher = *p.fetcher;
    const float *left = p.left, *right = p.right;
    for (int remaining = p.count; remaining > 0; remaining--, left += pixel - CHUNK) {
#pragma GCC unroll 2
      for (int image = 0; image < CHUNK; image++, left++, right += VECTORS * LANES) {
        fetcher.fetch();
        extend_chains(
            chains, [&](int r) LAMBDA { return splat<Vec>(left[r * CHUNK]); },
            [&](int v) LAMBDA { return right + v * LANES; });
      }
    }
    *p.fetcher = fetcher;
    float* const to = p.ends ? p.totals : p.chains;
    if (p.ends && !p.is_first_strip) each([&](int r, int v, ptrdiff_t at) LAMBDA { chains[r][v] += load(to + at); });
    each([&](int r, int v, ptrdiff_t at) LAMBDA { store(to + at, chains[r][v]); });
  }
};

struct Factor {
  const float* packs;  // [position][channel]
  int channels;
};

// Adds a span's share to the gradient of a matrix, [channel of `rows`][channel of `lanes`, padded to 16]. `chains` is
// as large as the gradient, and `room` holds MOST_VECTORS vectors for each image of the span. Up to LANES packs past
// the end of `lanes` are read, and go to the padding.
NOINLINE void add_outer_products(Factor rows, Factor lanes, Span span, int positions, float* gradient, float* chains,
                                 float* room, const Lookahead& ahead) {
  const ptrdiff_t width = round_up(lanes.channels, 16), pixel = ptrdiff_t(lanes.channels) * CHUNK;
  const bool starts = span.first % STRIP == 0, ends = span.end() % STRIP == 0 || span.end() == positions;
  const int all_vectors = divide_up(lanes.channels, LANES);
  Fetcher fetcher(ahead, span.count * CHUNK * divide_up(all_vectors * rows.channels, MOST_CHAINS));
  each_piece(all_vectors, MOST_VECTORS, [&](int start, int vectors) LAMBDA {
    const ptrdiff_t stride = vectors * LANES;
    for (ptrdiff_t position = 0; position < span.count; position++) {
      for (int v = 0; v < vectors; v++) {
        for (int image = 0; image < CHUNK; image += LANES) {
          const float* packs = lanes.packs + position * pixel + (start + v) * LANES * CHUNK + image;
          transpose([&](int c) LAMBDA { return load(packs + c * CHUNK); },
                    room + (position * CHUNK + image) * stride + v * LANES, stride);
        }
      }
    }
    each_piece(rows.channels, most_rows(vectors), [&](int row, int height) LAMBDA {
      const ptrdiff_t at = row * width + start * LANES;
      const OuterProducts products = {rows.packs + row * CHUNK, ptrdiff_t(rows.channels) * CHUNK, room, span.count,
                                      starts, ends, span.first < STRIP, chains + at, gradient + at, width, &fetcher};
      run_products<1>(products, height, vectors, nullptr);
    });
  });
}
