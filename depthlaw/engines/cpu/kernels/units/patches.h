// The first kernel's gradient under a wide pool. Of each window only the winner has a gradient, so each pooled output
// adds one 3 x 3 patch of its image to its channel's kernel. The weights fill the lanes.

// A line holds one row of one image as [column from -1 to side][row - 1, row, row + 1][channel], so that the patch
// around any pixel is one run of floats, in the order of a kernel's weights. The pool's codes are offsets in the lines.
INLINE int patch_step(const Unit& unit) { return 3 * unit.inputs; }
INLINE int line_floats(const Unit& unit) { return round_up((unit.side + 2) * patch_step(unit), 16); }

// The lines of one row of windows are [image][row of the window], with the images this far apart.
INLINE ptrdiff_t image_lines(const Unit& unit) { return ptrdiff_t(unit.pool) * line_floats(unit) | 16; }

// Patches are added this many floats at a time, and a row of the first kernel's gradient is padded to a multiple of it.
INLINE int patch_piece(const Unit& unit) { return 9 * unit.inputs <= 16 ? 16 : 32; }
INLINE ptrdiff_t first_gradient_row(const Unit& unit) { return round_up(9 * unit.inputs, patch_piece(unit)); }

struct PatchRow {
  const float* lines;
  ptrdiff_t image_step, window_step;
  const float* gradients;
  const int32_t* winners;
  ptrdiff_t pixel;
  int windows;
};

// Adds a row of windows to the gradients of OUTPUTS channels: for each weight one chain over windows and then images.
template <int OUTPUTS, int VECTORS> NOINLINE void add_patches(PatchRow row, float* gradient, ptrdiff_t gradient_row) {
  Vec chains[OUTPUTS][VECTORS] = {};
  for (int window = 0; window < row.windows; window++) {
    const float* lines = row.lines + window * row.window_step;
#pragma GCC unroll 1
    for (int image = 0; image < CHUNK; image++, lines += row.image_step) {
      UNROLL for (int o = 0; o < OUTPUTS; o++) {
        const float* patch = lines + row.winners[o * CHUNK + image];
        const Vec factor = splat<Vec>(row.gradients[o * CHUNK + image]);
        UNROLL for (int v = 0; v < VECTORS; v++) chains[o][v] = madd(factor, load(patch + v * LANES), chains[o][v]);
      }
    }
    row.gradients += row.pixel, row.winners += row.pixel;
  }
  UNROLL for (int o = 0; o < OUTPUTS; o++) {
    float* to = gradient + o * gradient_row;
    UNROLL for (int v = 0; v < VECTORS; v++) store(to + v * LANES, load(to + v * LANES) + chains[o][v]);
  }
}

template <int VECTORS, int OUTPUTS = smaller(8, larger(1, REGISTERS / 2 / VECTORS))>
void add_patches_of_channels(PatchRow row, int outputs, float* gradient, ptrdiff_t gradient_row) {
  for (; outputs >= OUTPUTS; outputs -= OUTPUTS, gradient += OUTPUTS * gradient_row) {
    add_patches<OUTPUTS, VECTORS>(row, gradient, gradient_row);
    row.gradients += OUTPUTS * CHUNK, row.winners += OUTPUTS * CHUNK;
  }
  if constexpr (OUTPUTS > 1) add_patches_of_channels<VECTORS, OUTPUTS / 2>(row, outputs, gradient, gradient_row);
}

// output_gradient [side / pool][side / pool][out] -> kernel_gradient [out][first_gradient_row].
NOINLINE void gradient_by_patches(const Unit& unit, const Images& input, const Pool& pool,
                                  const Images& output_gradient, float* kernel_gradient, const ConvolutionRoom& room) {
  int32_t* const sources = room.line_sources;
  float* const lines = room.lines;
  const int line = line_floats(unit), piece = patch_piece(unit);
  const ptrdiff_t gradient_row = first_gradient_row(unit), image_step = image_lines(unit);
  int filled = 0;
  for (int x = -1; x <= unit.side; x++) {
    for (int y = -1; y <= 1; y++) {
      for (int channel = 0; channel < unit.inputs; channel++) sources[filled++] = input.offset(y, x) + channel * CHUNK;
    }
  }
  while (filled < line) sources[filled++] = 0;
  memset(kernel_gradient, 0, 4 * unit.outputs * gradient_row);

  const auto add = piece == 16 ? add_patches_of_channels<16 / LANES> : add_patches_of_channels<32 / LANES>;
  for (int y = 0; y < output_gradient.side && !*room.stop; y++) {
    for (int row = 0; row < pool.size; row++) {
      for (int at = 0; at < line; at += LANES) {
        for (int image = 0; image < CHUNK; image += LANES) {
          const float* packs = input.at(y * pool.size + row, 0) + image;
          const auto source = [&](int i) LAMBDA { return load(packs + sources[at + i]); };
          transpose(source, lines + image * image_step + row * line + at, image_step);
        }
      }
    }
    const int32_t* winners = (const int32_t*)pool.winners + output_gradient.offset(y, 0);
    for (int at = 0; at < gradient_row; at += piece) {
      const PatchRow row = {lines + at, image_step, pool.size * patch_step(unit), output_gradient.at(y, 0),
                            winners, output_gradient.pixel(), output_gradient.side};
      add(row, unit.outputs, kernel_gradient + at, gradient_row);
    }
  }
}
