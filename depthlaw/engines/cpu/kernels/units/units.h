// The kernels of a network of units. docs/arithmetic.md gives the order of their sums.

namespace units {
#include "packs.h"
#include "threads.h"
#include "input.h"
#include "edge_tiles.h"
#include "products.h"
#include "tiles.h"
#include "kernel_points.h"
#include "bands.h"
#include "kernel_gradient.h"
#include "convolution.h"
#include "patches.h"
#include "first_layer.h"
#include "batch_norm.h"
#include "head.h"
#include "muon.h"
#include "workspace.h"
#include "update.h"
#include "step.h"
}  // namespace units
