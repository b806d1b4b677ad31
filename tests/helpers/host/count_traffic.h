// Counts the floats that a kernel takes from, or leaves in, one stretch of memory. With -fsanitize=thread the compiler
// calls a function at each load and store. Those functions are defined here, and the sanitizer's library is left out.
#include <stdint.h>

#define HOOK extern "C" __attribute__((no_sanitize("thread"))) void

namespace traffic {

enum Mark : uint8_t { FETCHED = 1, WRITTEN = 2 };
static uintptr_t start, floats;
static uint8_t* marks;

}  // namespace traffic

// `marks` has a byte for each float. It gets FETCHED if the float is read before it is written, and WRITTEN.
HOOK watch(uintptr_t start, uintptr_t floats, uint8_t* marks) {
  traffic::start = start, traffic::floats = floats, traffic::marks = marks;
}

HOOK __tsan_read_range(void* address, unsigned long bytes) {
  using namespace traffic;
  for (uintptr_t i = (uintptr_t(address) - start) / 4, end = i + bytes / 4; i < end && i < floats; i++) {
    if (!marks[i]) marks[i] = FETCHED;
  }
}

HOOK __tsan_write_range(void* address, unsigned long bytes) {
  using namespace traffic;
  for (uintptr_t i = (uintptr_t(address) - start) / 4, end = i + bytes / 4; i < end && i < floats; i++) {
    marks[i] |= WRITTEN;
  }
}

#define HOOKS(bytes)                                                            \
  HOOK __tsan_read##bytes(void* address) { __tsan_read_range(address, bytes); } \
  HOOK __tsan_write##bytes(void* address) { __tsan_write_range(address, bytes); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

HOOK __tsan_init() {}
