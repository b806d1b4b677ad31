// Runs a loop's turns on a whole team, or, with no team, on the calling thread alone.
struct Threads {
  Team* team;
  const volatile int32_t* stop;

  // Calls `task(index, thread)` for each index below `count`, unless the call has been stopped.
  template <class Task> void each(int count, const Task& task) const {
    const auto unless_stopped = [&](int index, int thread) { *stop ? void() : task(index, thread); };
    const auto call = [](const void* context, int index, int thread) {
      (*static_cast<decltype(&unless_stopped)>(context))(index, thread);
    };
    if (team) return team->run(count, call, &unless_stopped);
    for (int index = 0; index < count; index++) unless_stopped(index, 0);
  }
};
