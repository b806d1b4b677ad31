// What the Python module and each instruction set's kernels agree on.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// The fields of Layout.numbers() in layout.py, in its order; that file says what they mean.
struct Shape {
  int grid, depth, channels, inputs, classes, pooled, residual, learned;
  int tiled, width, plane, span, slots, features, tiles, group;
  int first_kernel, kernel, gains, biases, head, head_bias, outside, size;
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
  const float* rates;            // [step][2], for Adam
  float* losses;                 // out, when training: [count][2]
  int32_t* guesses;              // out, when predicting: [count]
  const volatile int32_t* stop;  // once set, the call returns early and its results are void
};

struct Kernels {
  size_t (*workspace_floats)(const Shape&);
  void (*train)(const Call&);
  void (*predict)(const Call&);
};

extern const Kernels AVX512, AVX2, NEON, PORTABLE;
