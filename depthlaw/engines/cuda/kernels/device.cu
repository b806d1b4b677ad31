// What arithmetic.h needs on a GPU. program.py puts the layout's numbers (GRID, WIDTH, SLOTS, ...) before this file as
// constants, and the other files after it. Compile with --fmad=false.
//
// blockIdx.y is the run. Each run owns an arena of floats, `arena` apart; a pointer argument points into the first
// run's. A load whose value is not used may go a little past the end of its buffer, into the next one.

#define INLINE __device__ __forceinline__
// The compiler keeps to few enough registers that a multiprocessor can hold `blocks` blocks of `threads` threads.
#define BOUNDED_KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define KERNEL BOUNDED_KERNEL(THREADS, 2)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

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
INLINE void store4(float* to, const Four& values) { *(Four*)to = values; }

// The shared memory whose size the launch gives.
INLINE float* shared_floats() {
#ifdef __CUDACC__
  extern __shared__ Four fours[];
  return (float*)fours;
#else
  return host::shared_memory;
#endif
}

template <class T> INLINE T* of_run(T* pointer, Offset arena) { return pointer + blockIdx.y * arena; }
INLINE Offset thread_index() { return Offset(blockIdx.x) * THREADS + threadIdx.x; }

// Calls `work(task)` for this thread's share of COUNT tasks. The number of turns is a constant, so that where it is one
// the compiler sees no loop, and spends no registers on lifting loads out of it.
template <int COUNT, int BLOCK = THREADS, class Work> INLINE void share_out(const Work& work) {
  ROLLED for (unsigned first = 0; first < COUNT; first += BLOCK) {
    if (COUNT % BLOCK == 0 || first + threadIdx.x < COUNT) work(first + threadIdx.x);
  }
}

constexpr int POSITIONS = GRID * GRID, LINE = GRID + 1, IMAGE_TILES = TILES * TILES;
constexpr float VALUES = CHANNELS * POSITIONS;
constexpr int INPUT = INPUTS * PLANE;     // floats in one image's input, which is planar in either layout
constexpr int MATRIX = CHANNELS * WIDTH;  // one tap or one point of a hidden kernel

INLINE int slot_of(int channel, int y, int x) {
  return TILED ? (y * GRID + x) * WIDTH + channel : channel * PLANE + y * LINE + x;
}
INLINE int channel_of(int slot) { return TILED ? slot % WIDTH : slot / PLANE; }

// Whether a place in a plane holds a value.
INLINE constexpr bool in_image(unsigned at) { return at < GRID * LINE && at % LINE < GRID; }

// Whether a slot holds a value. The others are zero in `out`, `errors` and dz, which the norm sees to.
INLINE constexpr bool live(unsigned slot) {
  if (SLOTS == CHANNELS * POSITIONS) return true;
  if (TILED) return slot < POSITIONS * WIDTH && slot % WIDTH < CHANNELS;
  return slot < CHANNELS * PLANE && in_image(slot % PLANE);
}

// A tap above the first line would read the image before, so it is replaced by the zero that the CPU finds there.
INLINE float planar_tap(const float* plane, int at) { return at < 0 ? 0.f : plane[at]; }

// Where results go. To each is added the same slot of `shortcut` if SHORTCUT is set.
template <bool SHORTCUT> struct Results {
  float* to;
  const float* shortcut;

  INLINE void put(Offset slot, float value) const { to[slot] = SHORTCUT ? value + shortcut[slot] : value; }
  INLINE void put(Offset slot, Four values) const {
    if (SHORTCUT) {
      const Four added = load4(shortcut + slot);
      UNROLL for (int v = 0; v < 4; v++) values.at[v] += added.at[v];
    }
    store4(to + slot, values);
  }
};
