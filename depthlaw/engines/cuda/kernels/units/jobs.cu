// Each launch has a list of jobs, which share its blocks. jobs.py declares `Job`, and says what its fields mean.
//
// blockIdx.y is the run and blockIdx.z the chunk. A run's arena begins with what its chunks share, and each chunk's own
// floats follow. Images and their gradients are [channel][row][column][image of the chunk].

#define ARGUMENTS \
  Offset arena, float *arenas, Offset shared_floats, Offset own_floats, const Job *jobs, int job_count, int images
#define TASK Task(of_run(arenas, arena), shared_floats, own_floats, jobs, job_count, images)

INLINE int larger(int a, int b) { return a > b ? a : b; }
INLINE int divide_up(int count, int unit) { return (count + unit - 1) / unit; }
INLINE void store4(float* to, Four value) { *(Four*)to = value; }

INLINE const Job& job_of_block(const Job* jobs, int count) {
  while (count > 1) {
    const int half = count / 2;
    if (jobs[half].first_block <= int(blockIdx.x)) jobs += half, count -= half;
    else count = half;
  }
  return *jobs;
}

// What one block is to do.
struct Task {
  const Job job;
  float *const shared, *const own;
  const int count;  // The chunk has this many images.
  const unsigned block, thread;  // These count from the job's first.

  INLINE Task(float* run, Offset shared_floats, Offset own_floats, const Job* jobs, int job_count, int images)
      : job(job_of_block(jobs, job_count)), shared(run), own(run + shared_floats + blockIdx.z * own_floats),
        count(smaller(CHUNK, images - int(blockIdx.z) * CHUNK)), block(blockIdx.x - job.first_block),
        thread(block * THREADS + threadIdx.x) {}
};

// Takes a number apart into the indices of some nested loops, from the innermost outwards.
struct Digits {
  unsigned rest;
  INLINE int next(unsigned count) {
    const unsigned digit = rest % count;
    return rest /= count, digit;
  }
};

// A square image of each channel. Outside it there are zeros.
struct Planes {
  float* data;
  int side;

  INLINE bool has(int y, int x) const { return unsigned(y) < unsigned(side) && unsigned(x) < unsigned(side); }
  INLINE float* at(int channel, int y, int x) const { return data + ((channel * side + y) * side + x) * CHUNK; }
  INLINE float one(int channel, int y, int x, int image) const { return has(y, x) ? at(channel, y, x)[image] : 0.f; }
  INLINE Four four(int channel, int y, int x, int image) const {
    return has(y, x) ? load4(at(channel, y, x) + image) : Four{};
  }
};

INLINE void extend(Four& chain, float factor, Four terms) {
  UNROLL for (int i = 0; i < 4; i++) chain.at[i] = madd(factor, terms.at[i], chain.at[i]);
}

// Adds up one value from each of 16 neighbouring threads as a tree, and gives the sum to all of them.
INLINE float tree_of_images(float value) {
  UNROLL for (int half = CHUNK / 2; half; half /= 2) value += __shfl_xor_sync(~0u, value, half);
  return value;
}
