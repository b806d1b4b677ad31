// A vector of LANES floats, and the few operations that the compiler's vector extension lacks.

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef float LooseVec __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE Vec load(const float* from) { return *(const LooseVec*)from; }
INLINE void store(float* to, Vec value) { *(LooseVec*)to = value; }

INLINE float madd(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INLINE float root(float x) { return __builtin_sqrtf(x); }

#ifdef VECTOR_MADD
INLINE Vec madd(Vec a, Vec b, Vec c) { return VECTOR_MADD(a, b, c); }
INLINE Vec root(Vec x) { return VECTOR_ROOT(x); }
#else
INLINE Vec madd(Vec a, Vec b, Vec c) {
  for (int i = 0; i < LANES; i++) c[i] = madd(a[i], b[i], c[i]);
  return c;
}
INLINE Vec root(Vec x) {
  for (int i = 0; i < LANES; i++) x[i] = root(x[i]);
  return x;
}
#endif

INLINE uint32_t bits_of(float x) {
  uint32_t bits;
  memcpy(&bits, &x, 4);
  return bits;
}
INLINE float float_from_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, 4);
  return x;
}

INLINE constexpr int smaller(int a, int b) { return a < b ? a : b; }

// Makes the compiler hold a value in a register, rather than load it again for each use.
INLINE void hold(Vec& value) {
#if defined(__x86_64__) && defined(VECTOR_MADD)
  asm("" : "+v"(value));
#endif
}

// Hides a pointer's value, so that the compiler does not keep what it loads from there in registers a tile needs.
INLINE void forget(const float*& pointer) { asm("" : "+r"(pointer)); }
