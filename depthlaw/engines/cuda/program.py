"""The CUDA source for one shape on one card, and the threads and shared memory of each kernel's blocks."""

from pathlib import Path
from typing import NamedTuple

from depthlaw.engines.cuda.arena import POINTS, prepared_floats
from depthlaw.engines.cuda.tuning import GENERAL, SLAB, Piece, Tuning, tuning_for
from depthlaw.engines.layout import Layout, round_up

KERNELS = Path(__file__).with_name("kernels")
OPTIONS = ("--std=c++17", "--fmad=false")
THREADS = 256
HEAD_IMAGES, HEAD_CLASSES = 4, 10
"""The head's kernels take this many images in a block, and this many classes in a thread."""
DECLARED_FLOATS = 2048
"""A layer's kernel declares up to this much shared memory, beside what its launch gives it."""
MOST_STAGED_FLOATS = 16_000
"""Staging more than this of one image would leave a multiprocessor with too few blocks."""
PLAIN_KERNELS = (
    *("gather_images", "last_backward", "layer_gradients", "head_predict", "head_train", "head_gradients"),
    *("prepare_kernels", "points_to_gradients", "outside_gradients", "adam_step", "tick"),
)
"""The kernels whose blocks are the same for every shape."""


class Block(NamedTuple):
    """What a launch gives each of its blocks."""

    threads: int = THREADS
    shared_floats: int = 0


class Program:
    """It does not depend on the depth, so that all depths of a grid share their compiled kernels."""

    def __init__(self, layout: Layout, shared_bytes: int) -> None:
        """`shared_bytes` is the most shared memory that the card gives a block."""
        self.layout, self._card_floats = layout, shared_bytes // 4
        self.blocks = dict.fromkeys(PLAIN_KERNELS, Block())
        self.constants: dict[str, int] = {}
        tuning = tuning_for(layout)
        if not self._fits(POINTS * tuning.staged_tiles * layout.width):
            tuning = GENERAL
        self.block_images = max(1, (tuning.staged_tiles or SLAB) // layout.tiles**2) if layout.tiled else 1
        """How many images a block of a hidden layer takes."""
        self.pieces = 1
        """How many blocks share a group's gradient in a tiled hidden layer."""
        self._divide_layers(tuning)
        if layout.tiled:
            self._divide_tiled_gradients(tuning.piece)
        else:
            self._divide_planar_gradients()

    def _fits(self, floats: int) -> bool:
        return floats + DECLARED_FLOATS <= self._card_floats

    def _resident(self, blocks: int, floats: int) -> int:
        """Lowers a number of blocks to what the card's shared memory can hold, which leaves each more registers."""
        return max(1, min(blocks, self._card_floats // (floats + DECLARED_FLOATS // 2)))

    def _divide_layers(self, tuning: Tuning) -> None:
        layout = self.layout
        staged = layout.tiled * POINTS * (tuning.staged_tiles * layout.width or SLAB**2)
        results, small = self.block_images * layout.slots, layout.slots <= MOST_STAGED_FLOATS
        hidden_on_chip = tuning.hidden_on_chip and small and self._fits(staged + results)
        first_on_chip = tuning.first_on_chip and small and self._fits(layout.slots)
        hidden = Block(tuning.teams * THREADS, staged + hidden_on_chip * results)
        self.blocks["hidden_forward"] = self.blocks["hidden_backward"] = hidden
        self.blocks["first_forward"] = Block(THREADS, first_on_chip * layout.slots)
        self.constants |= {
            "HIDDEN_BLOCKS": self._resident(tuning.hidden_blocks, hidden.shared_floats),
            "LIGHT_BLOCKS": self._resident(tuning.light_blocks, first_on_chip * layout.slots),
            "HIDDEN_ON_CHIP": hidden_on_chip,
            "FIRST_ON_CHIP": first_on_chip,
            "BLOCK_IMAGES": self.block_images,
            "STAGED_FLOATS": staged,
        }
        names = "teams staged_tiles product_rows product_ahead product_unroll planar_unroll norm_unroll"
        self.constants |= {name.upper(): getattr(tuning, name) for name in names.split()}

    def _divide_planar_gradients(self) -> None:
        """A block stages an image's errors, a margin of zeros and the image's input, where those fit."""
        layout, stack = self.layout, self.layout.stack
        margin = round_up(stack.grid + 2, 4)
        first, hidden = (layout.slots + margin + planes * layout.plane for planes in (stack.inputs, stack.channels))
        staged = max(first, hidden) <= MOST_STAGED_FLOATS and self._fits(max(first, hidden))
        self.blocks["first_gradients"] = Block(THREADS, staged * first)
        self.blocks["hidden_gradients"] = Block(THREADS, staged * hidden)
        self.constants |= {"MARGIN": margin, "GRADIENT_STAGED": staged}

    def _divide_tiled_gradients(self, piece: Piece) -> None:
        width, channels = self.layout.width, piece.inputs + piece.outputs
        tiles = piece.threads // channels // 2 * 2
        stride = tiles * channels + 16  # so that neighbouring points lie in different banks of shared memory
        self.pieces = (width // piece.inputs) * (width // piece.outputs)
        self.blocks["first_gradients"] = Block()
        self.blocks["hidden_gradients"] = Block(piece.threads, POINTS * stride)
        self.constants |= {"PIECE_IN": piece.inputs, "PIECE_OUT": piece.outputs, "PIECE_THREADS": piece.threads}
        self.constants |= {"PIECE_TILES": tiles, "PIECE_STRIDE": stride}
        self.constants["PIECE_BLOCKS"] = self._resident(piece.blocks, POINTS * stride)

    def source(self) -> str:
        layout, numbers = self.layout, self.layout.numbers()
        names = "grid channels inputs classes pooled residual tiled width plane slots features tiles group first_kernel"
        constants = {name.upper(): numbers[name] for name in names.split()}
        constants |= {"KERNEL_SIZE": layout.kernel, "PREPARED": prepared_floats(layout), "THREADS": THREADS}
        constants |= {"SLAB": SLAB, "HEAD_IMAGES": HEAD_IMAGES, "HEAD_CLASSES": HEAD_CLASSES} | self.constants
        parts = ("sums", *(("product", "tiled") if layout.tiled else ("planar",)), "norm", "layer", "head", "update")
        files = ("device.cu", "../../arithmetic.h", *(f"{part}.cu" for part in parts))
        lines = [f"constexpr int {name} = {int(value)};" for name, value in constants.items()]
        return "\n".join([*lines, *((KERNELS / name).read_text() for name in files)])
