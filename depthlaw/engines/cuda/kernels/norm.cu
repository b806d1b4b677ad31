// The norm, shortcut and ReLU of one image, by a team. Each thread takes the slots that it adds in a long sum. It holds
// a small image's values in registers from one pass to the next, and reads a large one again for each pass.

constexpr int SEGMENT = segment_length(SLOTS), TURNS = SEGMENT / SUM_LANES;
constexpr int FULL_SEGMENTS = SLOTS / SEGMENT, SHORT_TURNS = SLOTS % SEGMENT / SUM_LANES;
constexpr bool IN_REGISTERS = TURNS <= 16;

INLINE constexpr int first_slot(unsigned thread) { return thread / SUM_LANES * SEGMENT + thread % SUM_LANES; }

// For each thread, a bit for each turn whose slot is live. Working that out would cost more than a planar norm does.
constexpr bool LIVE_BY_TABLE = !TILED && TURNS <= 32;
struct LiveTurns {
  unsigned of[THREADS] = {};
  INLINE constexpr LiveTurns() {
    for (int at = 0; LIVE_BY_TABLE && at < THREADS * TURNS; at++) {
      of[at / TURNS] |= unsigned(live(first_slot(at / TURNS) + at % TURNS * SUM_LANES)) << at % TURNS;
    }
  }
};
__device__ const LiveTurns LIVE_TURNS;

// One of a thread's slots.
struct Slot {
  int turn;
  Offset at;
  bool live;
};

struct Nowhere {
  INLINE void put(Offset, float) const {}
};

// A slot that is not live may hold anything before the norm, and counts as zero.
INLINE float centred(float value, float mean, bool is_live) { return is_live ? value - mean : 0.f; }

// Takes COUNT turns from `from` on, and stores only after the last of them, so that no load waits for a store.
template <int COUNT, class To, class Visit> INLINE void some_turns(int from, To to, const Visit& visit) {
  const Offset first = first_slot(threadIdx.x % THREADS) + from * SUM_LANES;
  const unsigned bits = LIVE_BY_TABLE ? LIVE_TURNS.of[threadIdx.x % THREADS] >> from : 0;
  float values[COUNT];
  UNROLL for (int i = 0; i < COUNT; i++) {
    const Offset at = first + i * SUM_LANES;
    values[i] = visit(Slot{from + i, at, LIVE_BY_TABLE ? (bits & 1u << i) != 0 : live(at)});
  }
  UNROLL for (int i = 0; i < COUNT; i++) to.put(first + i * SUM_LANES, values[i]);
}

template <int FROM, int TO, class To, class Visit> INLINE void each_turn(To to, const Visit& visit) {
  constexpr int LAST = IN_REGISTERS ? FROM : TO - (TO - FROM) % NORM_UNROLL;
  ROLLED for (int from = FROM; from < LAST; from += NORM_UNROLL) some_turns<NORM_UNROLL>(from, to, visit);
  if constexpr (LAST < TO) some_turns<TO - LAST>(LAST, to, visit);
}

// Calls `visit(slot)` for each of this thread's slots, in the order of its chain, unless its team is idle. The results
// go to the same slots of `to`, which may be Nowhere. No turn has a branch of its own, which would keep loads apart.
template <class To, class Visit> INLINE void each_slot(bool busy, To to, const Visit& visit) {
  const unsigned segment = threadIdx.x % THREADS / SUM_LANES;
  if (busy && segment <= FULL_SEGMENTS) each_turn<0, SHORT_TURNS>(to, visit);
  if (busy && segment < FULL_SEGMENTS) each_turn<SHORT_TURNS, TURNS>(to, visit);
}

// One value for each of this thread's slots. `compute(slot)` makes it again where the image is too large to hold.
template <class Compute> struct Held {
  Compute compute;
  float values[IN_REGISTERS ? TURNS : 1];

  INLINE float keep(Slot slot, float value) { return values[IN_REGISTERS ? slot.turn : 0] = value; }
  INLINE float load(Slot slot) { return keep(slot, compute(slot)); }
  INLINE float operator()(Slot slot) { return IN_REGISTERS ? values[slot.turn] : compute(slot); }
};
template <class Compute> INLINE Held<Compute> hold(const Compute& compute) { return {compute}; }

// From `convolved` to `out`. With COPY, `convolved` lies in shared memory and is copied to z, and otherwise it is z.
// `shortcut` is the layer's input. `moments` gets the mean and the inverse deviation.
template <int TEAMS, bool COPY, bool SHORTCUT>
INLINE void norm_forward(bool busy, const float* convolved, const float* __restrict__ gain,
                         const float* __restrict__ bias, const float* __restrict__ shortcut, float* z,
                         float* out, float* moments) {
  auto image = hold([=](Slot slot) { return convolved[slot.at]; });
  float total = 0.f, squares = 0.f;
  auto add = [&](Slot slot) {
    const float value = image.load(slot);
    total += slot.live ? value : 0.f;
    return value;
  };
  COPY ? each_slot(busy, Results<false>{z}, add) : each_slot(busy, Nowhere{}, add);
  join_chains<1, TEAMS>(&total);
  const float mean = total / VALUES;
  each_slot(busy, Nowhere{}, [&](Slot slot) {
    const float offset = centred(image(slot), mean, slot.live);
    return squares = madd(offset, offset, squares);
  });
  join_chains<1, TEAMS>(&squares);
  const float scale = inverse_deviation(squares, VALUES);
  if (busy && threadIdx.x % THREADS < 2) moments[threadIdx.x % 2] = threadIdx.x % 2 ? scale : mean;
  each_slot(busy, Results<false>{out}, [&](Slot slot) {
    const float y = madd(centred(image(slot), mean, slot.live) * scale, gain[slot.at], bias[slot.at]);
    return relu(SHORTCUT ? y + shortcut[slot.at] : y);
  });
}

// Takes `incoming` back through the ReLU into `errors`, which may be the same image, and then through the norm into dz.
// Without a shortcut, the ReLU's input is computed again from z, which spares reading `out`.
template <int TEAMS>
INLINE void norm_backward(bool busy, const float* incoming, const float* __restrict__ z, const float* __restrict__ gain,
                          const float* __restrict__ bias, const float* __restrict__ out, const float* moments,
                          float* errors, float* dz) {
  const float mean = moments[0], scale = moments[1];
  auto normed = hold([=](Slot slot) { return centred(z[slot.at], mean, slot.live) * scale; });
  auto scaled = hold([=](Slot slot) { return errors[slot.at] * gain[slot.at]; });
  float sums[2] = {};
  each_slot(busy, Results<false>{errors}, [&](Slot slot) {
    const float x = normed.load(slot), arrived = incoming[slot.at];
    const float passed = where_positive(RESIDUAL ? out[slot.at] : madd(x, gain[slot.at], bias[slot.at]), arrived);
    const float error = scaled.keep(slot, passed * gain[slot.at]);
    sums[0] += error;
    sums[1] = madd(error, x, sums[1]);
    return passed;
  });
  join_chains<2, TEAMS>(sums);
  const float level = sums[0] / VALUES, slope = sums[1] / VALUES;
  each_slot(busy, Results<false>{dz}, [&](Slot slot) {
    return madd(-slope, normed(slot), centred(scaled(slot), level, slot.live)) * scale;
  });
}
