// The end of the network: the last ReLU, an average over the head's cells, the dense head and the loss.

// Calls `visit(y, x, the cell's offset in the features, its count of positions)` for each position of each cell.
template <class Visit> INLINE void each_cell_position(const Images& features, int side, const Visit& visit) {
  for (int i = 0; i < features.side; i++) {
    for (int j = 0; j < features.side; j++) {
      const Cell rows(i, features.side, side), columns(j, features.side, side);
      const float positions = float((rows.end - rows.start) * (columns.end - columns.start));
      for (int y = rows.start; y < rows.end; y++) {
        for (int x = columns.start; x < columns.end; x++) visit(y, x, features.offset(i, j), 1.f / positions);
      }
    }
  }
}

INLINE void add_scaled(float* to, const float* from, ptrdiff_t floats, float factor) {
  for (ptrdiff_t at = 0; at < floats; at += LANES) store(to + at, scaled_add(factor, load(from + at), load(to + at)));
}

// input [side][side][channel], read through a ReLU -> features [cells][cells][channel].
void average_forward(const Images& input, const Images& features) {
  memset(features.data, 0, 4 * features.floats());
  each_cell_position(features, input.side, [&](int y, int x, ptrdiff_t cell, float share) LAMBDA {
    const float* from = input.at(y, x);
    float* to = features.data + cell;
    for (ptrdiff_t at = 0, end = input.pixel(); at < end; at += LANES) {
      store(to + at, scaled_add(share, relu(load(from + at)), load(to + at)));
    }
  });
}

// feature_gradient [cells][cells][channel] -> gradient [side][side][channel], at the ReLU's output.
void average_backward(const Images& feature_gradient, const Images& gradient) {
  memset(gradient.data, 0, 4 * gradient.floats());
  each_cell_position(feature_gradient, gradient.side, [&](int y, int x, ptrdiff_t cell, float share) LAMBDA {
    add_scaled(gradient.at(y, x), feature_gradient.data + cell, gradient.pixel(), share);
  });
}

// The head's weights are [feature][class], with the classes padded to `width`, and its bias follows them.
struct Head {
  int features, classes;
  ptrdiff_t width;
  const float* weights;

  ptrdiff_t bias_at() const { return features * width; }
  ptrdiff_t floats() const { return bias_at() + width; }
};

// features [feature] packs -> logits [image][width]. `packs` is room for `width` packs.
void head_forward(const Head& head, const float* features, float* packs, float* logits) {
  multiply_any<Into::Replace>({head.weights, 1, head.width, features, packs, head.classes, head.features, CHUNK});
  transpose_matrix(packs, CHUNK, head.width, CHUNK, logits, head.width);
  for (int image = 0; image < CHUNK; image++) {
    float* row = logits + image * head.width;
    add_scaled(row, head.weights + head.bias_at(), head.width, 1.f);
    for (int k = head.classes; k < head.width; k++) row[k] = 0.f;
  }
}

// logit_gradient [image][width] -> feature_gradient [feature] packs, and the gradient of the weights and the bias.
void head_backward(const Head& head, const float* features, const float* logit_gradient, float* packs,
                   float* feature_gradient, float* gradient) {
  multiply_any<Into::Replace>({features, CHUNK, 1, logit_gradient, gradient, head.features, CHUNK, head.width});
  memset(gradient + head.bias_at(), 0, 4 * head.width);
  for (int image = 0; image < CHUNK; image++) {
    add_scaled(gradient + head.bias_at(), logit_gradient + image * head.width, head.width, 1.f);
  }
  transpose_matrix(logit_gradient, head.width, CHUNK, head.width, packs, CHUNK);
  multiply_any<Into::Replace>(
      {head.weights, head.width, 1, packs, feature_gradient, head.features, head.classes, CHUNK});
}
