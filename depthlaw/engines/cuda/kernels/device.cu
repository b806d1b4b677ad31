// What arithmetic.h needs on a GPU. Compile with --fmad=false.
//
// Every kernel has THREADS threads a block, and blockIdx.y is the run. Each run owns an arena of floats, `arena`
// apart; a pointer argument points into the first run's.

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 2)  // at most 128 registers a thread
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#ifdef __CUDACC_VER_MAJOR__
constexpr bool OLD_COMPILER = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1209;
#else
constexpr bool OLD_COMPILER = false;
#endif

typedef long long Offset;

INLINE float madd(float a, float b, float c) { return __fmaf_rn(a, b, c); }
INLINE float root(float x) { return __fsqrt_rn(x); }
INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
INLINE float float_from_bits(unsigned bits) { return __uint_as_float(bits); }
INLINE int smaller(int a, int b) { return a < b ? a : b; }

struct __align__(16) Four {
  float at[4];
};
INLINE Four load4(const float* from) { return *(const Four*)from; }

template <class T> INLINE T* of_run(T* pointer, Offset arena) { return pointer + blockIdx.y * arena; }
INLINE Offset thread_index() { return Offset(blockIdx.x) * THREADS + threadIdx.x; }
