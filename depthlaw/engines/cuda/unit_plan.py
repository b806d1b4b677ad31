"""Places a network of units in a run's arena on the GPU, and lists the launches of its passes."""

from collections.abc import Iterator

from depthlaw.engines.cuda.jobs import OUTER_SIDE, Fields, Job, Step, Work
from depthlaw.engines.cuda.steps import POINTS, THREADS
from depthlaw.engines.cuda.unit_update import Arena, update_works
from depthlaw.engines.layout import round_up
from depthlaw.engines.lowering import NONE, Kind, readers_of
from depthlaw.engines.unit_layout import PADDING, UnitLayout
from depthlaw.model.layers import NORM_IMAGES as CHUNK

STRIP, BAND = 16, 4
"""unit_arithmetic.h has these numbers too."""
MOST_CHUNKS, MOST_FLOATS = 32, 1 << 28
"""A run takes at most this many chunks at a time, and no more than fit in this many floats."""
BUSY_THREADS = 1 << 16
"""A product with fewer threads than this gives each of them fewer rows, since it cannot fill a large card."""


def _pieces(count: int, length: int) -> int:
    return -(-count // length)


def _slots(count: int, most: int) -> int:
    """Returns the least power of two that is at least `count`, up to `most`."""
    return min(most, 1 << (count - 1).bit_length())


class UnitPlan:
    """Every unit keeps its own buffers, so that the gradients of all the direct kernels can be found in one launch."""

    def __init__(self, layout: UnitLayout, batch: int, runs: int) -> None:
        self.layout, self.batch, self._side_by_side = layout, batch, runs * min(MOST_CHUNKS, _pieces(batch, CHUNK))
        self.shared, self.own = Arena(4 * layout.size), Arena(layout.size)
        first = layout.fields[0]
        self._images = self.own.take(first["inputs"] * first["side"] ** 2 * CHUNK)
        self._scratch = self._take_scratch()
        self._units: list[Fields] = []
        for fields in layout.fields:
            self._units.append(self._placed(fields))
        self._head = self._placed_head()
        self._join_gradients()

        preparing = [Job(2 * unit["inputs"] * unit["outputs"], unit | {"to": unit["points"], "other": unit["turned"]})
                     for unit in self._units if "points" in unit]  # fmt: skip
        self.prepare = [Work("prepare_points", preparing, has_chunks=False)] * bool(preparing)
        self.forward, self.backward = list(self._forward()), list(self._backward())
        self.update = update_works(layout, self.shared)
        self.tick = Work("tick", [Job(1, {})], has_chunks=False)
        self.chunks = max(1, min(MOST_CHUNKS, _pieces(batch, CHUNK), MOST_FLOATS // self.own.floats))
        self.floats = self.shared.floats + self.chunks * self.own.floats

    @property
    def works(self) -> list[Work]:
        return [*self.prepare, *self.forward, *self.backward, *self.update, self.tick]

    def _take_scratch(self) -> list[int]:
        """Places what the units share: three sets of points or of windows' gradients, and a gradient at the points."""
        most = partials = 0
        for unit in self.layout.fields:
            tiles, inputs, outputs = _pieces(unit["side"], 4) ** 2, unit["inputs"], unit["outputs"]
            if unit["kind"] in (Kind.BLOCK, Kind.TILED):
                most = max(most, POINTS * tiles * max(inputs, outputs) * CHUNK)
                partials = max(partials, POINTS * _pieces(tiles, BAND) * inputs * outputs)
            elif unit["kind"] == Kind.DIRECT and unit["source"] != NONE and not _is_pointwise(unit):
                most = max(most, unit["size"] ** 2 * inputs * unit["output_side"] ** 2 * CHUNK)
        return [self.own.take(floats) for floats in (most, most, most, partials)]

    def _placed(self, fields: Fields) -> Fields:
        """Returns a unit's fields with the places of its buffers."""
        inputs, outputs, positions = fields["inputs"], fields["outputs"], fields["output_side"] ** 2
        floats, terms, is_first = outputs * positions * CHUNK, fields["size"] ** 2 * inputs, fields["source"] == NONE
        unit = fields | {
            "matrix": fields["kernel"],
            "row": round_up(terms, PADDING),
            "halvings": fields["pool"].bit_length() - 1,
            "from": self._images if is_first else self._units[fields["source"]]["output"],
            "shortcut": NONE if fields["shortcut"] == NONE else self._units[fields["shortcut"]]["output"],
            "raw": self.own.take(floats * (fields["kind"] != Kind.DEPTHWISE)),
            "output": self.own.take(floats),
            "winners": self.own.take(floats * (fields["pool"] > 1)),
            "moments": self.own.take(2 * outputs),
            "input_gradient": NONE if is_first else self.own.take(inputs * fields["side"] ** 2 * CHUNK),
        }
        if fields["kind"] == Kind.DIRECT:
            unit["partials"] = self.own.take(_pieces(positions, STRIP) * outputs * terms)
        elif fields["kind"] != Kind.DEPTHWISE:
            unit["points"] = self.shared.take(POINTS * outputs * round_up(inputs, PADDING))
            unit["turned"] = NONE if is_first else self.shared.take(POINTS * inputs * round_up(outputs, PADDING))
        return unit

    def _placed_head(self) -> Fields:
        head, last = self.layout.head, self._units[-1]
        row = round_up(head.classes, PADDING)
        shape = {"side": last["output_side"], "output_side": head.input.rows, "inputs": last["outputs"]}
        shape |= {"outputs": head.classes, "terms": head.input.size, "row": row, "matrix": self.layout.head_at}
        sizes = {"raw": head.input.size, "output": row, "gradient": last["outputs"] * last["output_side"] ** 2}
        return shape | {"from": last["output"]} | {name: self.own.take(CHUNK * size) for name, size in sizes.items()}

    def _join_gradients(self) -> None:
        """Tells each unit where its readers leave the gradient at its output."""
        for unit, readers in reversed(list(zip(self._units, readers_of(self.layout.units), strict=True))):
            places = [self._units[each.unit]["gradient" if each.adds else "input_gradient"] for each in readers]
            unit["gradient"], unit["other"] = [*(places or [self._head["gradient"]]), NONE][:2]

    def _mix(self, kernel: str, fields: Fields, rows: int, terms: int, positions: int, batches: int = 1) -> Work:
        slots = _slots(4 * positions, 32)
        columns = batches * round_up(4 * positions, slots)
        each = 8 if self._side_by_side * columns * _pieces(rows, 8) >= BUSY_THREADS else 4
        sizes = {"rows": rows, "terms": terms, "positions": positions, "batches": batches, "slots": slots}
        return Work(f"{kernel}_{each}", [Job(columns * _pieces(rows, each), fields | sizes)])

    def _mix_points(self, matrix: int, rows: int, terms: int, across: int) -> Work:
        places = {"matrix": matrix, "row": round_up(terms, PADDING), "from": self._scratch[0], "to": self._scratch[1]}
        return self._mix("mix_channels", places, rows, terms, across**2, POINTS)

    def _forward(self) -> Iterator[Work]:
        first = self._units[0]
        pixels = first["inputs"] * round_up(first["side"] ** 2, CHUNK) * CHUNK
        yield Work("gather_images", [Job(pixels, first | {"to": self._images})])
        for unit in self._units:
            inputs, outputs, positions = unit["inputs"], unit["outputs"], unit["output_side"] ** 2
            if unit["kind"] == Kind.DEPTHWISE:
                yield Work("depthwise_forward", [Job(4 * positions * outputs, unit)])
                continue
            if unit["kind"] == Kind.DIRECT:
                kernel = "mix_channels" if _is_pointwise(unit) else "mix_windows"
                yield self._mix(kernel, unit | {"to": unit["raw"]}, outputs, unit["size"] ** 2 * inputs, positions)
            else:
                across = _pieces(unit["output_side"] * unit["pool"], 4)
                yield Work("to_points", [_transform(unit, inputs, across, unit["from"], self._scratch[0], halvings=0)])
                yield self._mix_points(unit["points"], outputs, inputs, across)
                job = _transform(unit, outputs, across, self._scratch[1], unit["raw"])
                yield Work("from_points", [job._replace(threads=job.threads // max(1, unit["pool"] // 4) ** 2)])
            yield _norm(unit, "forward")
        yield Work("average_cells", [Job(self._head["terms"] * CHUNK, self._head)])
        yield Work("classify", [Job(THREADS, self._head)])

    def _backward(self) -> Iterator[Work]:
        head, outer = self._head, []
        late = [Job((head["terms"] + 1) * head["outputs"], head | {"kind": Step.HEAD_GRADIENT})]
        yield Work("spread_cells", [Job(head["inputs"] * head["side"] ** 2 * CHUNK, head)])
        for unit in reversed(self._units):
            inputs, outputs, is_first = unit["inputs"], unit["outputs"], unit["source"] == NONE
            onward = Job(4 * inputs * unit["side"] ** 2, unit | {"to": unit["input_gradient"]})
            if unit["kind"] == Kind.DEPTHWISE:
                yield Work("depthwise_backward", [onward])
                late.append(Job(3 * CHUNK * inputs, unit))
                continue
            yield _norm(unit, "backward")
            if unit["kind"] == Kind.DIRECT:
                terms, positions, is_pointwise = (
                    unit["size"] ** 2 * inputs,
                    unit["output_side"] ** 2,
                    _is_pointwise(unit),
                )
                factors = (
                    unit | {"gradient": unit["raw"], "to": unit["partials"]} | ({"size": 0} if is_pointwise else {})
                )
                outer.append(_outer(factors, outputs, terms, positions, STRIP))
                late.append(Job(outputs * terms, outer[-1].fields))
                if not is_first:
                    to = unit["input_gradient"] if is_pointwise else self._scratch[0]
                    yield self._mix("mix_turned", unit | {"from": unit["raw"], "to": to}, terms, outputs, positions)
                    if not is_pointwise:
                        yield Work("scatter_windows", [onward._replace(fields=onward.fields | {"from": to})])
            elif is_first:
                late.append(Job(9 * inputs * outputs * (CHUNK if unit["pool"] <= 2 else 1), unit))
            else:
                yield from self._winograd_backward(unit)
        if outer:
            yield Work("outer_products", outer)
        yield Work(
            "finish_gradients", sorted(late, key=lambda job: job.fields["kind"] == Kind.DIRECT)
        )  # the slow first
        yield Work("add_chunks", [Job(self.layout.size, {"length": self.layout.size})], has_chunks=False)

    def _winograd_backward(self, unit: Fields) -> Iterator[Work]:
        inputs, outputs, across = unit["inputs"], unit["outputs"], _pieces(unit["side"], 4)
        gradient, products, spread, partials = self._scratch
        spreading = _transform(unit, inputs, across, unit["from"], spread, halvings=0, size=4)
        yield Work("to_points", [_transform(unit, outputs, across, unit["raw"], gradient), spreading])
        yield self._mix_points(unit["turned"], inputs, outputs, across)
        yield Work("from_points", [_transform(unit, inputs, across, products, unit["input_gradient"], halvings=0)])
        factors = unit | {"gradient": gradient, "from": spread, "to": partials, "size": 0}
        outer = _outer(factors, outputs, inputs, across**2, BAND, POINTS)
        yield Work("outer_products", [outer])
        most_leftover = min(8, inputs % PADDING)
        threads = round_up(outputs * inputs, THREADS) + outputs * most_leftover * CHUNK
        yield Work("gradient_from_points", [Job(threads, outer.fields)])


def _is_pointwise(unit: Fields) -> bool:
    return unit["size"] == unit["stride"] == 1


def _transform(unit: Fields, channels: int, across: int, source: int, target: int, **changes: int) -> Job:
    places = {"rows": channels, "across": across, "from": source, "to": target}
    return Job(channels * across**2 * CHUNK, unit | places | changes)


def _norm(unit: Fields, direction: str) -> Work:
    positions, is_block = unit["output_side"] ** 2, unit["kind"] == Kind.BLOCK
    slots = _slots(_pieces(positions, STRIP), 4 if is_block else THREADS // CHUNK)  # a block's sums keep one slot busy
    job = Job(unit["outputs"] * slots * CHUNK, unit | {"positions": positions, "slots": slots})
    return Work(f"{'block_' * is_block}norm_{direction}", [job])


def _outer(fields: Fields, rows: int, terms: int, positions: int, length: int, batches: int = 1) -> Job:
    blocks = batches * _pieces(positions, length) * _pieces(rows, OUTER_SIDE) * _pieces(terms, OUTER_SIDE)
    return Job(blocks * THREADS, fields | {"rows": rows, "terms": terms, "positions": positions, "length": length})
