// What the Python module and each instruction set's kernels agree on.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "team.h"

// The numbers of Layout.numbers() in layout.py, which says what they mean.
#define SHAPE_FIELDS(X)                                                                 \
  X(grid) X(depth) X(channels) X(inputs) X(classes) X(pooled) X(residual) X(learned)    \
  X(tiled) X(width) X(plane) X(span) X(slots) X(features) X(tiles) X(group)             \
  X(first_kernel) X(kernel) X(gains) X(biases) X(head) X(head_bias) X(outside) X(size)

struct Shape {
#define DECLARE(name) int name;
  SHAPE_FIELDS(DECLARE)
};

// Float buffers start on a 64-byte boundary.
struct Call {
  Shape shape;
  float* workspace;       // zero at first, and untouched between calls
  float* weights;         // the weights, Adam's first moments and its second moments: shape.size floats each
  const float* images;    // [image][input][row][column]
  const int32_t* labels;  // [image]
  const int32_t* order;   // the images to take, in turn
  int count;              // how many
  int batch;
  const float* rates;            // [step][STEP_RATES], for Adam
  float* losses;                 // out, when training: [count][2]
  int32_t* guesses;              // out, when predicting: [count]
  const volatile int32_t* stop;  // once set, the call returns early and its results are void
};

// The numbers of UnitLayout.numbers() in unit_layout.py, and of each of its units. cpu/buffers.py adds
// the last five.
#define NET_FIELDS(X) X(classes) X(cells) X(muon) X(head) X(size)
#define UNIT_FIELDS(X)                                                                                       \
  X(kind) X(side) X(inputs) X(outputs) X(size) X(stride) X(edge) X(pool) X(output_side) X(source) X(shortcut) \
  X(relu) X(kernel) X(gain) X(bias) X(mean) X(variance)                                                      \
  X(kept) X(gradient) X(other_gradient) X(raw_gradient) X(input_gradient)

constexpr int MOST_UNITS = 1024, IMAGE_GRADIENTS = 4;

struct Unit {
  UNIT_FIELDS(DECLARE)
};

struct Net {
  NET_FIELDS(DECLARE)
  int depth;
  Unit units[MOST_UNITS];
};

// The fields that Call has too mean the same here.
struct UnitCall {
  Net shape;
  int threads;
  float* workspace;
  float* weights;
  const float* images;
  const int32_t* labels;
  const int32_t* order;
  const int32_t* moves;  // [count][MOVE_NUMBERS], or null
  int count;
  int batch;
  long long steps_taken;    // The run took this many steps before the call.
  const float* rates;       // The call trains if there are rates, and otherwise predicts.
  const float* log_shares;  // [class], to add to the logits in training, or null
  float smoothing;
  float* losses;
  int32_t* guesses;  // In training this may be null.
  const volatile int32_t* stop;
};

struct Kernels {
  size_t (*workspace_floats)(const Shape&);
  void (*train)(const Call&);
  void (*predict)(const Call&);
  size_t (*unit_workspace_floats)(const Net&, int threads);
  void (*run_units)(const UnitCall&);
};

extern const Kernels AVX512, AVX2, NEON, PORTABLE;
