"""Lists the launches that update a network of units on the GPU. Each of them works on all the units at once."""

from collections.abc import Iterator
from dataclasses import dataclass

from depthlaw.engines.cuda.jobs import MUON_SIDE, Fields, Job, Step, Work
from depthlaw.engines.cuda.steps import THREADS
from depthlaw.engines.layout import round_up
from depthlaw.engines.lowering import Kind
from depthlaw.engines.unit_layout import PADDING, UnitLayout
from depthlaw.model.muon import NEWTON_SCHULZ_STEPS
from depthlaw.model.schedule import HEAD, KERNELS, OTHERS


@dataclass
class Arena:
    """Hands out places that start on a multiple of 128 bytes."""

    floats: int

    def take(self, floats: int) -> int:
        start = round_up(self.floats, 32)
        self.floats = start + round_up(floats, 32)
        return start


def update_works(layout: UnitLayout, shared: Arena) -> list[Work]:
    def steps(start: int, floats: int, kind: int) -> Job:
        return Job(floats, {"matrix": start, "terms": floats, "kind": kind, "length": layout.size})

    row = round_up(layout.head.classes, PADDING)
    weights = layout.head.input.size * row
    jobs, by_muon = [steps(layout.head_at, weights, HEAD), steps(layout.head_at + weights, row, OTHERS)], []
    for unit in layout.fields:
        outputs, row = unit["outputs"], round_up(unit["size"] ** 2 * unit["inputs"], PADDING)
        kinds = {"gain": OTHERS, "bias": OTHERS, "mean": Step.RUNNING_STEP, "variance": Step.RUNNING_STEP}
        jobs += [steps(unit[name], outputs, kind) for name, kind in kinds.items() if unit[name] >= 0]
        if unit["kind"] == Kind.DEPTHWISE:
            jobs.append(steps(unit["kernel"], unit["size"] ** 2 * outputs, OTHERS))
        elif layout.muon:
            kernel = {"matrix": unit["kernel"], "outputs": outputs, "row": row, "moments": shared.take(2 + outputs)}
            jobs.append(Job(PADDING * outputs, kernel | {"kind": Step.MOMENTUM_STEP, "length": layout.size}))
            by_muon.append(list(_muon(kernel, unit["size"] ** 2 * unit["inputs"], 3 * layout.size, shared)))
        else:
            jobs.append(steps(unit["kernel"], outputs * row, KERNELS))
    turns = zip(*by_muon, strict=True)
    muon = [Work(turn[0].kernel, [job for work in turn for job in work.jobs], has_chunks=False) for turn in turns]
    return [Work("step_weights", jobs, has_chunks=False), *muon]


def _muon(kernel: Fields, weights: int, gradients: int, shared: Arena) -> Iterator[Work]:
    """Yields the launches for one kernel, in the order that cpu/kernels/units/muon.h explains."""
    outputs, row, update = kernel["outputs"], kernel["row"], gradients + kernel["matrix"]
    size, is_wide = min(outputs, weights), outputs <= weights
    gram, factor, product, next_product, between = (shared.take(size * size) for _ in range(5))

    def job(kind: Step, left: tuple[int, ...], right: tuple[int, ...], to: int, shape: tuple[int, int, int]) -> Job:
        """A factor is its place and its strides for a term and for a row. The shape is the rows, columns and terms."""
        names = ("from", "across", "stride", "other", "row", "size", "rows", "positions", "terms")
        fields = (
            kernel | dict(zip(names, (*left, *right, *shape), strict=True)) | {"kind": kind, "to": to, "length": row}
        )
        return Job(THREADS * -(-shape[0] // MUON_SIDE) * -(-shape[1] // MUON_SIDE), fields)

    def square(left: int, right: int, to: int, kind: Step = Step.SYMMETRIC) -> Job:
        return job(kind, (left, size, 1), (right, size, 1), to, (size, size, size))

    by_rows, by_columns = (update, 1, row), (update, row, 1)
    tall = by_rows if is_wide else by_columns
    yield Work("muon_product", [job(Step.SYMMETRIC, tall, tall, between, (size, size, max(outputs, weights)))])
    yield Work("scale_gram", [Job(size * size, kernel | {"to": between, "other": gram, "rows": size})])
    for step in range(NEWTON_SCHULZ_STEPS):
        polynomial, is_last = factor if step else product, step + 1 == NEWTON_SCHULZ_STEPS
        yield Work("muon_product", [square(gram, gram, polynomial, Step.POLYNOMIAL)])
        multiplied = [square(polynomial, product, next_product)] * bool(step)
        yield Work("muon_product", multiplied + [square(polynomial, gram, between)] * (not is_last))
        if step:
            product, next_product = next_product, product
        if not is_last:
            yield Work("muon_product", [square(polynomial, between, gram)])
    factors = ((product, size, 1), by_columns) if is_wide else (by_rows, (product, size, 1))
    yield Work("muon_product", [job(Step.KERNEL_STEP, *factors, 0, (outputs, weights, size))])
