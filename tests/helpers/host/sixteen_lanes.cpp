// The AVX-512 kernels' source, with their lanes and tile sizes, for a processor that lacks the instructions.
// It takes the place of avx512.cpp; only the multiply-add and the square root differ.
#include "interface.h"
#define KERNELS AVX512
#define LANES 16
#define REGISTERS 32
#include "kernels.h"
