"""A model of what one training step of each family asks of a GPU: python -m benchmarks.unit_traffic

Nothing is run or timed. The launches are those that the `cuda` engine lists. For the traffic, each launch is taken to
read once each tensor of activations that it needs, and to write once each that it makes. Caches are thus perfect
within a launch, and keep nothing for the next. A chunk's gradients count, and the weights and Muon's matrices do not.
"""

from itertools import product

from benchmarks.families import BUDGETS, FAMILIES, RECIPE, direct_macs, in_eights
from depthlaw.engines.cuda.steps import POINTS
from depthlaw.engines.cuda.unit_plan import BAND, CHUNK, STRIP, UnitPlan
from depthlaw.engines.lowering import NONE, Kind, Unit
from depthlaw.engines.unit_layout import UnitLayout


def floats_for_an_image(unit: Unit) -> float:
    layer, passes_back = unit.convolution, unit.source != NONE
    inputs, outputs = layer.input.size, layer.channels * unit.output_side**2
    # The forward pass, the input's gradient and the kernel's gradient each meet both ends of the convolution.
    floats: float = (2 + passes_back) * (inputs + outputs) + 2 * inputs * (not passes_back)
    if unit.kind == Kind.DEPTHWISE:
        return floats
    floats += outputs * (5 + 4 * (unit.shortcut != NONE))  # the norm's two passes
    if unit.kind == Kind.DIRECT:
        windows = layer.fan_in * layer.output.positions * (passes_back and (layer.size, layer.stride) != (1, 1))
        return floats + 2 * windows + 2 * -(-layer.output.positions // STRIP) * layer.values / CHUNK
    tiles = (-(-layer.input.rows // 4)) ** 2
    points = 2 * POINTS * tiles * (layer.input.channels + layer.channels)
    partials = 2 * POINTS * -(-tiles // BAND) * layer.input.channels * layer.channels / CHUNK
    return floats + points + passes_back * (2 * points + partials)


def main() -> None:
    print("| Family | Multiplies | Launches | Traffic, MB | GFLOP, as direct convolutions |\n|---|--:|--:|--:|--:|")
    for family, macs in [*product(FAMILIES[:2], BUDGETS[1:]), ("resnet", 4 * 10**7)]:
        network = in_eights(family, 32, macs)
        plan = UnitPlan(layout := UnitLayout(network, muon=True), RECIPE.batch, runs=1)
        floats = RECIPE.batch * (sum(map(floats_for_an_image, layout.units)) + 2 * layout.size / CHUNK)
        cells = f"{len(plan.works)} | {4 * floats / 1e6:,.0f} | {2 * direct_macs(network) / 1e9:.1f}"
        print(f"| {family} | {network.macs / 1e6:.1f}M | {cells} |")


if __name__ == "__main__":
    main()
