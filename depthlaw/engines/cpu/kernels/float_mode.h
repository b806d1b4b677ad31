// Reads and sets the calling thread's rounding mode and its handling of subnormal numbers.
#pragma once
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
inline uint64_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
constexpr uint64_t NEAREST_AND_FLUSH = 0x9fc0;
#elif defined(__aarch64__)
inline uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
constexpr uint64_t NEAREST_AND_FLUSH = 1 << 24;
#else
#error "depthlaw's CPU engine builds on x86-64 and 64-bit Arm"
#endif
