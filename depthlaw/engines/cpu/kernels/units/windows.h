// Gathers the window of each position into the terms that a direct convolution mixes, and scatters their gradient.

// Calls `visit(pixel or null, offset in the terms)` for each tap of each window, with null outside the images.
template <class Visit> INLINE void each_tap(const Unit& unit, const Images& given, Span span, const Visit& visit) {
  const Images images = given;
  const int size = unit.size, side = unit.output_side, stride = unit.stride, edge = unit.edge;
  ptrdiff_t at = 0;
  for (int y = span.first / side, x = span.first % side, left = span.count; left > 0; left--) {
    const int top = y * stride - edge, first = x * stride - edge;
    const bool is_inside = images.has(top, first) && images.has(top + size - 1, first + size - 1);
    for (int column = first; column < first + size; column++) {
      float* pixel = images.at(top, column);
      for (int row = top; row < top + size; row++, pixel += images.line, at += images.pixel()) {
        visit(is_inside || images.has(row, column) ? pixel : nullptr, at);
      }
    }
    if (++x == side) x = 0, y++;
  }
}

// input [side][side][in] -> terms [span][column][row][in].
NOINLINE void gather_windows(const Unit& unit, const Images& input, Span span, float* terms) {
  const auto gather = [&](ptrdiff_t floats) LAMBDA {
    each_tap(unit, input, span, [&](const float* pixel, ptrdiff_t start) LAMBDA {
      for (ptrdiff_t at = 0; at < floats; at += LANES) {
        Vec value = pixel ? load(pixel + at) : Vec{};
        hold(value);  // Otherwise the compiler calls memcpy for these few vectors.
        store(terms + start + at, value);
      }
    });
  };
  input.channels == 3 ? gather(3 * CHUNK) : input.channels == 1 ? gather(CHUNK) : gather(input.pixel());
}

// Adds terms [span][column][row][in] onto gradient [side][side][in].
NOINLINE void scatter_windows(const Unit& unit, const float* terms, Span span, const Images& gradient) {
  each_tap(unit, gradient, span, [&, floats = gradient.pixel()](float* pixel, ptrdiff_t start) LAMBDA {
    for (ptrdiff_t at = 0; pixel && at < floats; at += LANES)
      store(pixel + at, load(pixel + at) + load(terms + start + at));
  });
}
