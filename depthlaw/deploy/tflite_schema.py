"""Puts tensors and operators together as a TFLite file, in as few bytes as its schema allows."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from depthlaw.model.footprint import ALIGNMENT
from depthlaw.support.outputs import MODEL_MARK

SCHEMA_VERSION = 3
OPERATORS = {
    "CONV_2D": ("Conv2DOptions", 3),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", 3),
    "FULLY_CONNECTED": ("FullyConnectedOptions", 4),
    "ADD": ("AddOptions", 2),
    "MAX_POOL_2D": ("Pool2DOptions", 2),
    "AVERAGE_POOL_2D": ("Pool2DOptions", 2),
    "PAD": ("PadOptions", 2),
}
"""Each has its table of options, and the first of its versions that takes int8."""


class FileBuilder:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        self._buffers, self._tensors, self._operators = [self._table("Buffer")], list[int](), list[int]()
        self._zeros: dict[int, int] = {}
        self.operator_names: list[str] = []

    def _table(self, kind: str, **fields: Any) -> int:
        getattr(schema, f"{kind}Start")(self._builder)
        for field, value in fields.items():
            getattr(schema, f"{kind}Add{field}")(self._builder, value)
        return int(getattr(schema, f"{kind}End")(self._builder))

    def _vector(self, values: Any, dtype: type = np.int32) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, dtype).ravel()))

    def _tables(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return int(self._builder.EndVector())

    def _tensor(
        self, shape: Sequence[int], kind: str, scales: Any, zero_points: int, axis: int = 0, **fields: int
    ) -> int:
        if np.size(scales):
            numbers = {"Scale": self._vector(scales, np.float32), "ZeroPoint": zero_points, "QuantizedDimension": axis}
            fields["Quantization"] = self._table("QuantizationParameters", **numbers)
        self._tensors.append(
            self._table("Tensor", Shape=self._vector(shape), Type=getattr(schema.TensorType, kind), **fields)
        )
        return len(self._tensors) - 1

    def activation(self, shape: Sequence[int], scale: float, zero_point: int, name: str | None = None) -> int:
        """Adds an int8 tensor, and returns its number."""
        named = {"Name": self._builder.CreateString(name)} if name else {}
        return self._tensor(shape, "INT8", scale, self._vector(zero_point, np.int64), 0, **named)

    def constant(self, values: np.ndarray, scales: Any = (), axis: int = 0) -> int:
        """Adds an int8 or int32 tensor whose zero points are 0, with one scale or one for each index along `axis`."""
        self._builder.Prep(ALIGNMENT, values.nbytes)
        self._buffers.append(self._table("Buffer", Data=self._builder.CreateByteVector(values.tobytes())))
        if (count := np.size(scales)) not in self._zeros:
            self._zeros[count] = self._vector(np.zeros(count), np.int64)
        kind = values.dtype.name.upper()
        return self._tensor(values.shape, kind, scales, self._zeros[count], axis, Buffer=len(self._buffers) - 1)

    def operator(self, name: str, inputs: Sequence[int], output: int, **options: int) -> None:
        self.operator_names += [name] * (name not in self.operator_names)
        kind = OPERATORS[name][0]
        fields = {
            "BuiltinOptionsType": getattr(schema.BuiltinOptions, kind),
            "BuiltinOptions": self._table(kind, **options),
        }
        fields |= {"Inputs": self._vector(inputs), "Outputs": self._vector(output)}
        self._operators.append(self._table("Operator", OpcodeIndex=self.operator_names.index(name), **fields))

    def finish(self, image: int, logits: int) -> bytes:
        """Returns the file, whose input and output are these tensors."""
        ends = {"Inputs": self._vector(image), "Outputs": self._vector(logits)}
        graph = self._table(
            "SubGraph", Tensors=self._tables(self._tensors), Operators=self._tables(self._operators), **ends
        )
        numbers = {getattr(schema.BuiltinOperator, name): OPERATORS[name][1] for name in self.operator_names}
        codes = [
            self._table("OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code, Version=version)
            for code, version in numbers.items()
        ]
        parts = {"OperatorCodes": codes, "Subgraphs": [graph], "Buffers": self._buffers}
        fields = {name: self._tables(tables) for name, tables in parts.items()}
        model = self._table(
            "Model", Version=SCHEMA_VERSION, Description=self._builder.CreateString(MODEL_MARK), **fields
        )
        self._builder.Finish(model, b"TFL3")
        return bytes(self._builder.Output())


def operators_in(content: bytes) -> list[str]:
    model, names = schema.Model.GetRootAs(content), {getattr(schema.BuiltinOperator, name): name for name in OPERATORS}
    return [names[model.OperatorCodes(at).BuiltinCode()] for at in range(model.OperatorCodesLength())]
