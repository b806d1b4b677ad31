// Muon's orthogonalisation (Jordan et al., 2024). A Newton-Schulz step multiplies the update X by a polynomial P in
// its Gram matrix A, which makes the next Gram matrix P A P. So all three steps are taken on the small square
// matrices, and X is multiplied only once, by the product of the three polynomials.

constexpr int PANEL = 32;  // One task takes this many columns of a product.

// Computes the columns [first, end) of a product whose left factor is stored transposed.
NOINLINE void multiply_panel(Product product, int first, int end) {
  Ahead<0> nothing{};
  product.a_row = 1;
  if constexpr (LANES == 16) {
    if (end - first == PANEL) return product_strip<Into::Replace, 10, PANEL / LANES>(product, 0, first, nothing);
  }
  for (; first < end; first += 16) {
    product_strip<Into::Replace, LANES == 16 ? 8 : 5, 16 / LANES>(product, 0, first, nothing);
  }
}

// result [size][size] = left' right, where both are [terms][size] and the result is known to be symmetric. Rows are
// padded with zeros to a multiple of 16. Squares of 16 x 16 below the diagonal are copied from those above it.
void symmetric_product(const float* left, const float* right, float* result, int size, int terms, Threads threads) {
  const int width = round_up(size, 16), panels = divide_up(width, PANEL);
  threads.each(panels, [&](int index, int) {
    const int end = width - index * PANEL, first = larger(0, end - PANEL);
    multiply_panel({left, 1, width, right, result, smaller(size, end), terms, width}, first, end);
    for (ptrdiff_t column = first; column < end; column += 16) {
      transpose_matrix(result + column, width, column, 16, result + column * width, width);
    }
  });
}

// Holds one kernel's update, [outputs][weights], and the room to orthogonalise it. All padding stays zero.
struct MuonRoom {
  int outputs, weights;
  float *update, *transposed;
  float* squares;  // There are 5 square matrices here.

  int size() const { return smaller(outputs, weights); }
  ptrdiff_t update_floats() const { return round_up(outputs, 16) * round_up(weights, 16); }
  ptrdiff_t square_floats() const { return round_up(size(), 16) * round_up(size(), 16); }
};

// update [outputs][weights] -> result, of the same shape, whose singular values are nearer to 1 once multiplied by
// the number that is returned.
float orthogonalise(const MuonRoom& room, float* result, Threads threads) {
  const int size = room.size(), width = round_up(size, 16);
  const ptrdiff_t rows = round_up(room.outputs, 16), columns = round_up(room.weights, 16);
  const ptrdiff_t floats = room.square_floats();
  const bool wide = room.outputs <= room.weights;
  float *gram = room.squares, *polynomial = gram + floats, *product = polynomial + floats;
  float *next_product = product + floats, *between = next_product + floats;

  threads.each(rows / 16, [&](ptrdiff_t i, int) {
    transpose_matrix(room.update + 16 * i * columns, columns, 16, columns, room.transposed + 16 * i, rows);
  });
  const float* tall = wide ? room.transposed : room.update;
  symmetric_product(tall, tall, gram, size, larger(room.outputs, room.weights), threads);
  float squares = 0.f;
  for (ptrdiff_t i = 0; i < size; i++) squares += gram[i * width + i];
  const float scale = 1.f / (root(squares) + 1e-7f);
  for (ptrdiff_t at = 0; at < floats; at += LANES) store(gram + at, load(gram + at) * scale * scale);

  for (int step = 0; step < NEWTON_SCHULZ_STEPS; step++) {
    float* const factor = step ? polynomial : product;
    symmetric_product(gram, gram, factor, size, size, threads);
    for (ptrdiff_t at = 0; at < floats; at += LANES) {
      store(factor + at, scaled_add(NEWTON_SCHULZ_C, load(factor + at), NEWTON_SCHULZ_B * load(gram + at)));
    }
    for (ptrdiff_t i = 0; i < size; i++) factor[i * width + i] += NEWTON_SCHULZ_A;
    if (step) {
      symmetric_product(factor, product, next_product, size, size, threads);
      float* const used = product;
      product = next_product, next_product = used;
    }
    if (step + 1 < NEWTON_SCHULZ_STEPS) {
      symmetric_product(factor, gram, between, size, size, threads);
      symmetric_product(factor, between, gram, size, size, threads);
    }
  }

  const Product last = {wide ? product : room.transposed, 1, rows, wide ? room.update : product, result, room.outputs,
                        size, columns};
  threads.each(divide_up(columns, PANEL), [&](int i, int) {
    multiply_panel(last, i * PANEL, smaller(columns, (i + 1) * PANEL));
  });
  return scale;
}
