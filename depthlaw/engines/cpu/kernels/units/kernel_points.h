// Transforms a kernel to the 36 Winograd points, in the order in which the products read it.

// Kernels are [out][column][row][in], with each output's row of weights padded with zeros to a multiple of 16.
INLINE int fan_in(const Unit& unit) { return unit.size * unit.size * unit.inputs; }
INLINE ptrdiff_t kernel_row(const Unit& unit) { return round_up(fan_in(unit), 16); }

// Holds a kernel at the 36 points. Its outputs are cut into strips that fit the registers.
struct KernelPoints {
  int inputs, outputs;
  int strips;
  ptrdiff_t point;  // This many floats lie between two points of a strip.
  float* data;      // [strip][point][input][output of the strip]

  KernelPoints() = default;
  KernelPoints(int inputs, int outputs) : inputs(inputs), outputs(outputs), data(nullptr) {
    // With few inputs the products are quick, and a small register tile keeps their results in the nearest cache.
    strips = divide_up(outputs, smaller(most_rows(PAIR * PARTS), inputs <= 4 ? 6 : MOST_ROWS));
    point = round_up(inputs * divide_up(outputs, strips), LANES);
  }
  ptrdiff_t floats() const { return strips * POINTS * point; }
  INLINE int first_output(int strip) const { return piece_start(outputs, strips, strip); }
  INLINE float* strip_data(int strip) const { return data + strip * POINTS * point; }
};

// prepare_strip gathers each tap's weights this far apart. It writes whole vectors, and so past their end.
INLINE ptrdiff_t tap_stride(ptrdiff_t point) { return point + LANES * (MOST_ROWS + 1); }

// Transforms one strip of a unit's kernel. The backward pass takes it `turned` half a circle, with in and out
// swapped. `taps` is room for 9 times tap_stride floats. It reads up to a vector past the end of the kernel.
void prepare_strip(const Unit& unit, const float* kernel, bool turned, const KernelPoints& to, int strip,
                   float* taps) {
  const int first = to.first_output(strip), rows = to.first_output(strip + 1) - first, inputs = to.inputs;
  const ptrdiff_t row = kernel_row(unit), stride = tap_stride(to.point);
  for (int tap = 0; tap < 9; tap++) {
    const float* from = kernel + stored_tap(turned ? 8 - tap : tap) * unit.inputs + first * (turned ? 1 : row);
    float* gathered = taps + tap * stride;
    if (turned) {
      for (int input = 0; input < inputs; input++) {
        for (int at = 0; at < rows; at += LANES) store(gathered + input * rows + at, load(from + input * row + at));
      }
    } else if (rows <= LANES) {
      for (int input = 0; input < inputs; input += LANES) {
        const auto weights = [&](int i) LAMBDA { return load(from + smaller(i, rows - 1) * row + input); };
        transpose(weights, gathered + input * rows, rows);
      }
    } else {
      for (int input = 0; input < inputs; input++) {
        for (int i = 0; i < rows; i++) gathered[input * rows + i] = from[i * row + input];
      }
    }
  }
  for (ptrdiff_t at = 0; at < inputs * rows; at += LANES) {
    Vec values[9], points[POINTS];
    UNROLL for (int tap = 0; tap < 9; tap++) values[tap] = load(taps + tap * stride + at);
    winograd::kernel_points(values, points);
    float* data = to.strip_data(strip) + at;
    for (int point = 0; point < POINTS; point++, data += to.point) store(data, points[point]);
  }
}
