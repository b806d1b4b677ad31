// Builds the whole engine for one instruction set. The includer defines KERNELS (the table's name), LANES, REGISTERS
// and, if it has the instructions, VECTOR_MADD, VECTOR_ROOT and VECTOR_PERMUTE. These change the speed, never the
// order of a sum.

namespace {
#include "vector.h"
#include "../../arithmetic.h"
#include "sums.h"
#include "product.h"
#include "planar.h"
#include "tiled.h"
#include "norm.h"
#include "head.h"
#include "buffers.h"
#include "step.h"
#include "units/units.h"
}  // namespace

const Kernels KERNELS = {workspace_floats, train, predict, units::workspace_floats, units::run};
