#include "interface.h"
#ifdef __x86_64__
#include <immintrin.h>
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define KERNELS AVX2
#define LANES 8
#define REGISTERS 16
#define VECTOR_MADD _mm256_fmadd_ps
#define VECTOR_ROOT _mm256_sqrt_ps
#define VECTOR_PERMUTE(vector, sources) _mm256_permutevar8x32_ps(vector, (__m256i)sources)
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
