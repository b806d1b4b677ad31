// Runs CUDA kernel source on the CPU, with each thread of a block as a fiber.
//
// A warp runs alone until all its threads reach __syncthreads, and only then does the next warp start. A shuffle
// holds up its own warp only. So a missing barrier shows as a wrong result, in one order of warps or the other, and
// the order alternates from launch to launch. This checks indexing and arithmetic, but not speed.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __align__(bytes) alignas(bytes)
#define __shared__ static

struct Index {
  unsigned x, y, z;
};
static Index threadIdx, blockIdx;

static float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static float __fsqrt_rn(float x) { return __builtin_sqrtf(x); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

namespace host {

constexpr int MOST_THREADS = 256, WARP = 32, STACK = 1 << 15;
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

// swapcontext makes a system call at each switch, so it only starts a fiber, and the compiler's jumps do the rest.
struct Fiber {
  void* jump[5];
  State state;
  alignas(64) char stack[STACK];
};
static Fiber fibers[MOST_THREADS];
static void* scheduler[5];
static void (*body)(void**);
static void** arguments;

__attribute__((noinline, noreturn)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void pause(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!__builtin_setjmp(fiber.jump)) jump(scheduler);
}

__attribute__((noinline)) static void resume(int thread) {
  threadIdx.x = thread;
  if (!__builtin_setjmp(scheduler)) jump(fibers[thread].jump);
}

static void fiber_main() {
  for (;;) pause(DONE), body(arguments);
}

__attribute__((noinline)) static void create(int thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibers[thread].stack, context.uc_stack.ss_size = STACK;
  makecontext(&context, fiber_main, 0);
  threadIdx.x = thread;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs some threads up to their next stop, which must be the same for all.
template <class Run> static State together(int count, bool reversed, Run run) {
  State state = run(reversed ? count - 1 : 0);
  for (int i = 1; i < count; i++) {
    if (run(reversed ? count - 1 - i : i) != state) fputs("threads diverged at a barrier\n", stderr), abort();
  }
  return state;
}

static void run_block(int threads, bool reversed) {
  auto run_warp = [&](int warp) {
    auto run_lane = [&](int lane) { return resume(warp * WARP + lane), fibers[warp * WARP + lane].state; };
    State state;
    do state = together(WARP, reversed, run_lane);
    while (state == AT_SHUFFLE);
    return state;
  };
  while (together(threads / WARP, reversed, run_warp) != DONE) {
  }
}

#ifdef __x86_64__
static uint64_t swap_float_mode(uint64_t mode) {
  uint64_t old = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode);
  return old;
}
constexpr uint64_t FLUSH = 0x9fc0;
#else
static uint64_t swap_float_mode(uint64_t mode) {
  uint64_t old;
  asm volatile("mrs %0, fpcr\nmsr fpcr, %1" : "=&r"(old) : "r"(mode));
  return old;
}
constexpr uint64_t FLUSH = 1 << 24;
#endif

static void launch(void (*kernel)(void**), void** values, const unsigned* grid, int threads) {
  static int launches;
  for (int thread = 0; !launches && thread < MOST_THREADS; thread++) create(thread);
  const bool reversed = __builtin_parity(launches++);  // no period that a step's launches could fall in with
  const uint64_t mode = swap_float_mode(FLUSH);
  body = kernel, arguments = values;
  for (unsigned i = 0, blocks = grid[0] * grid[1] * grid[2]; i < blocks; i++) {
    unsigned block = reversed ? blocks - 1 - i : i;
    blockIdx = {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]};
    run_block(threads, reversed);
  }
  swap_float_mode(mode);
}

// Calls a kernel with arguments given as CUDA gives them: a pointer to each value.
template <class... Bound> static void call(void (*kernel)(Bound...), void** values) {
  int at = 0;
  struct InOrder {
    InOrder(void (*kernel)(Bound...), Bound... bound) { kernel(bound...); }
  };
  InOrder{kernel, *(Bound*)values[at++]...};
}

template <class T> constexpr char kind = sizeof(T) == 4 ? 'i' : 'q';
template <class T> constexpr char kind<T*> = 'p';
template <class... Bound> static const char* signature(void (*)(Bound...)) {
  static const char kinds[] = {kind<Bound>..., 0};
  return kinds;
}

}  // namespace host

static void __syncthreads() { host::pause(host::AT_BARRIER); }

static float __shfl_xor_sync(unsigned, float value, int distance) {
  static float lanes[host::MOST_THREADS];
  lanes[threadIdx.x] = value;
  host::pause(host::AT_SHUFFLE);
  value = lanes[threadIdx.x ^ distance];
  host::pause(host::AT_SHUFFLE);
  return value;
}

#define EXPORT(name)                                                              \
  extern "C" const char* signature_##name() { return host::signature(name); }     \
  extern "C" void launch_##name(void** values, const unsigned* grid, int threads) { \
    host::launch([](void** v) { host::call(name, v); }, values, grid, threads);   \
  }
