#include "interface.h"
#ifdef __x86_64__
#include <immintrin.h>
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx2,fma")
#endif

#define KERNELS AVX512
#define LANES 16
#define REGISTERS 32
#define VECTOR_MADD _mm512_fmadd_ps
#define VECTOR_ROOT _mm512_sqrt_ps
#define VECTOR_PERMUTE(vector, sources) _mm512_permutexvar_ps((__m512i)sources, vector)
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
