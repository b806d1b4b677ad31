// Where a stack's values lie. steps.py puts the layout's numbers (GRID, WIDTH, SLOTS, ...) before this file as
// constants.

constexpr int POSITIONS = GRID * GRID, LINE = GRID + 1, IMAGE_TILES = TILES * TILES;
constexpr float VALUES = CHANNELS * POSITIONS;
constexpr int PATCH = (9 * INPUTS + 3) / 4 * 4;                   // a tiled first layer's inputs at one position
constexpr int INPUT = TILED ? POSITIONS * PATCH : INPUTS * PLANE;  // floats in one image's input
constexpr int MATRIX = CHANNELS * WIDTH;                           // one tap or one point of a hidden kernel

INLINE int slot_of(int channel, int y, int x) {
  return TILED ? (y * GRID + x) * WIDTH + channel : channel * PLANE + y * LINE + x;
}
INLINE int channel_of(int slot) { return TILED ? slot % WIDTH : slot / PLANE; }

// Whether a slot holds a value. The others stay zero.
INLINE bool live(int slot) {
  if (SLOTS == CHANNELS * POSITIONS) return true;
  if (TILED) return slot < POSITIONS * WIDTH && slot % WIDTH < CHANNELS;
  return slot < CHANNELS * PLANE && slot % PLANE < GRID * LINE && slot % PLANE % LINE < GRID;
}
