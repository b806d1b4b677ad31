// A team of threads shares out numbered tasks. Which thread takes a task must never change what the task computes.
#pragma once
#include <pthread.h>
#include <sched.h>
#include <stdint.h>

#include "float_mode.h"

// Spins, since most waits last microseconds, and then offers the core to other threads between looks.
template <class Ready> void wait_until(const Ready& ready) {
  for (int spins = 0; !ready();) spins < 2000 ? void(spins++) : void(sched_yield());
}

class Team {
 public:
  static constexpr int MOST_THREADS = 64;

  // The calling thread is number 0. If the system refuses a thread, the team does the same work with fewer.
  explicit Team(int threads) {
    while (size < threads && size < MOST_THREADS && !pthread_create(handles + size, nullptr, serve, this)) size++;
  }
  Team(const Team&) = delete;
  ~Team() {
    __atomic_store_n(&closing, true, __ATOMIC_RELEASE);
    for (int thread = 1; thread < size; thread++) pthread_join(handles[thread], nullptr);
  }

  // Calls `task(context, index, thread)` for each index below `count`, and returns when all have ended.
  // The tasks start in the order of their indices, so a task may wait for an earlier one.
  void run(int count, void (*new_task)(const void*, int, int), const void* new_context) {
    task = new_task, context = new_context, first = issued;
    const int64_t end = first + count;
    __atomic_store_n(&issued, end, __ATOMIC_RELEASE);
    while (take_task(0)) continue;
    wait_until([&] { return __atomic_load_n(&finished, __ATOMIC_ACQUIRE) == end; });
  }

 private:
  pthread_t handles[MOST_THREADS];
  int size = 1, numbered = 0;
  bool closing = false;
  void (*task)(const void*, int, int) = nullptr;
  const void* context = nullptr;
  // These count tasks since the team began. `first` is the count at which the present call of `run` started.
  int64_t first = 0, issued = 0, claimed = 0, finished = 0;

  // Returns false if every task has been claimed.
  bool take_task(int thread) {
    int64_t next = __atomic_load_n(&claimed, __ATOMIC_RELAXED);
    if (next >= __atomic_load_n(&issued, __ATOMIC_ACQUIRE)) return false;
    if (__atomic_compare_exchange_n(&claimed, &next, next + 1, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {
      task(context, int(next - first), thread);
      __atomic_add_fetch(&finished, 1, __ATOMIC_RELEASE);
    }
    return true;
  }

  static void* serve(void* self) {
    Team& team = *static_cast<Team*>(self);
    const int thread = __atomic_add_fetch(&team.numbered, 1, __ATOMIC_RELAXED);
    const auto closed = [&] { return __atomic_load_n(&team.closing, __ATOMIC_ACQUIRE); };
    set_float_mode(NEAREST_AND_FLUSH);
    while (!closed()) wait_until([&] { return team.take_task(thread) || closed(); });
    return nullptr;
  }
};
