"""How one run's memory on the GPU is divided."""

from depthlaw.engines.layout import Layout, round_up

POINTS = 36
CHUNK_FLOATS = 1 << 26
"""A chunk is up to 128 images, or as many groups as keep one run's activations within this."""


def hidden_kernel_floats(layout: Layout) -> int:
    """The size of a hidden layer's kernel as a convolution reads it, which in a tiled layer is at Winograd's points."""
    return (POINTS if layout.tiled else 9) * layout.stack.channels * layout.width


def prepared_floats(layout: Layout) -> int:
    """The room that each layer has for its kernel in that form."""
    return round_up(max(hidden_kernel_floats(layout), layout.first_kernel), 32)


class Arena:
    """Buffers of images hold a chunk. The last buffer is one whose end no kernel reads past."""

    def __init__(self, layout: Layout) -> None:
        stack, slots = layout.stack, layout.slots
        self.layout, self.prepared = layout, prepared_floats(layout)
        self.chunk = chunk = layout.group * max(1, min(128, CHUNK_FLOATS // (32 * slots)) // layout.group)
        sizes = {
            **dict.fromkeys(("weights", "firsts", "seconds", "gradient"), layout.size),
            **dict.fromkeys(("forward", "backward"), stack.depth * self.prepared),
            "inputs": chunk * stack.inputs * layout.plane,
            **dict.fromkeys(("z", "out"), stack.depth * chunk * slots),
            **dict.fromkeys(("dz", "errors"), chunk * slots),
            "at_points": layout.tiled * stack.depth * self.prepared,
            "moments": stack.depth * chunk * 2,
            "means": stack.pooled * chunk * layout.features,
            "logit_errors": chunk * stack.classes,
            "partials": max(chunk * layout.first_kernel, chunk // layout.group * hidden_kernel_floats(layout)),
        }
        self.starts: dict[str, int] = {}
        self.floats = 0
        for name, size in sizes.items():
            self.starts[name] = self.floats
            self.floats += round_up(max(size, 1), 32)
