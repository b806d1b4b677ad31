// Long sums, in the order that the CPU kernels keep: a warp takes a segment, and its threads are the lanes. The THREADS
// threads that make one sum are a team, and a block may have several teams.

static_assert(THREADS == SUM_LANES * SUM_SEGMENTS, "a team is one long sum");

// Adds the upper half of each N threads onto the lower half until one is left. All N get the result.
template <int N> INLINE float tree(float value) {
  UNROLL for (int half = N / 2; half; half /= 2) value += __shfl_xor_sync(~0u, value, half);
  return value;
}

// Ends a long sum, by one warp, from the chain of each thread of a team.
INLINE float add_chains(const float* chains) {
  float total = 0.f;
  UNROLL for (int segment = 0; segment < SUM_SEGMENTS; segment++) {
    total += chains[segment * SUM_LANES + threadIdx.x % SUM_LANES];
  }
  return tree<SUM_LANES>(total);
}

// Ends WAYS long sums in each of the block's TEAMS teams. Each thread's chains are replaced by the sums.
template <int WAYS, int TEAMS> INLINE void join_chains(float* chains) {
  __shared__ float all[WAYS][TEAMS * THREADS];
  const int team = TEAMS > 1 ? threadIdx.x / THREADS : 0;
  __syncthreads();  // the previous sum has been read
  UNROLL for (int way = 0; way < WAYS; way++) all[way][threadIdx.x] = chains[way];
  __syncthreads();
  UNROLL for (int way = 0; way < WAYS; way++) chains[way] = add_chains(all[way] + team * THREADS);
}

// Calls `term(i)` for each element of this thread's chain in a sum over `count` floats, unrolled AT_ONCE times.
template <int AT_ONCE, class Term> INLINE void each_term(int count, const Term& term) {
  const int lane = threadIdx.x % SUM_LANES, length = segment_length(count), start = threadIdx.x / SUM_LANES * length;
#pragma unroll AT_ONCE
  for (int i = start + lane, end = smaller(start + length, count); i < end; i += SUM_LANES) term(i);
}

INLINE float long_sum(const float* values, int count) {
  float total = 0.f;
  each_term<16>(count, [&](int i) { total += values[i]; });
  join_chains<1, 1>(&total);
  return total;
}
