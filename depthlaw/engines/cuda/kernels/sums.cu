// Long sums, in the order that the CPU kernels keep: a warp takes a segment, and its threads are the lanes.

static_assert(THREADS == SUM_LANES * SUM_SEGMENTS, "a block is one long sum");

// Adds the upper half of each N threads onto the lower half until one is left. All N get the result.
template <int N> INLINE float tree(float value) {
  UNROLL for (int half = N / 2; half; half /= 2) value += __shfl_xor_sync(~0u, value, half);
  return value;
}

// Ends WAYS long sums at once, by the whole block. Each thread's chains are replaced by the sums.
template <int WAYS> INLINE void join_chains(float* chains) {
  __shared__ float segments[WAYS][THREADS];
  const int lane = threadIdx.x % SUM_LANES;
  __syncthreads();  // the previous sum has been read
  UNROLL for (int way = 0; way < WAYS; way++) segments[way][threadIdx.x] = chains[way];
  __syncthreads();
  UNROLL for (int way = 0; way < WAYS; way++) {
    float total = 0.f;
    UNROLL for (int segment = 0; segment < SUM_SEGMENTS; segment++) total += segments[way][segment * SUM_LANES + lane];
    chains[way] = tree<SUM_LANES>(total);
  }
}

// Calls `term(i)` for each element of this thread's chain in a sum over `count` floats, unrolled AT_ONCE times.
template <int AT_ONCE, class Term> INLINE void each_term(int count, const Term& term) {
  const int lane = threadIdx.x % SUM_LANES, length = segment_length(count), start = threadIdx.x / SUM_LANES * length;
#pragma unroll AT_ONCE
  for (int i = start + lane, end = smaller(start + length, count); i < end; i += SUM_LANES) term(i);
}

INLINE float long_sum(const float* values, int count) {
  float total = 0.f;
  each_term<4>(count, [&](int i) { total += values[i]; });
  join_chains<1>(&total);
  return total;
}
