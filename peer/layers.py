"""Neural-network layers with seeded weights of realistic scale, on top of GraphBuilder."""

import math
from dataclasses import dataclass, replace

import numpy as np

from workers.builder import GraphBuilder
from workers.dtypes import BF16, I8, I32, DType

ZERO_POINT = -8  # of every INT8 activation
INT8_WEIGHT_DEVIATION = 73  # of uniform values within 127


@dataclass(frozen=True)
class LayerBuilder:
    """Methods take and return tensor names. Activations have the type `dtype`."""

    graph: GraphBuilder
    dtype: DType
    random: np.random.Generator
    accumulator: DType  # of convolutions and pooling

    def create_body(self, name: str) -> LayerBuilder:
        return replace(self, graph=self.graph.create_body(name))

    def get_shape(self, name: str) -> tuple[int, ...]:
        return self.graph.get_type(name).shape

    def add_weights(self, shape: tuple[int, ...], deviation: float, mean: float = 0.0) -> str:
        return self.graph.add_constant(self.dtype, self.random.normal(mean, deviation, shape))

    def apply_binary(self, op: str, x: str, y: str | float) -> str:
        """ADD, SUB or MUL of floats."""
        operand = y if isinstance(y, str) else np.full([1] * len(self.get_shape(x)), y)
        return self.graph.add_node(op, x, operand, *([[0]] if op == "MUL" else []))

    def add_rescale(self, x: str, dtype: DType, scales: np.ndarray) -> str:
        fractions, exponents = np.frexp(scales)
        multipliers = self.graph.add_constant(I32, (fractions * 2**31).astype(np.int64))
        zero_points = (
            self.graph.add_constant(side, [ZERO_POINT if side is I8 else 0])
            for side in (self.graph.get_type(x).dtype, dtype)
        )
        return self.graph.add_node(
            "RESCALE",
            *(x, multipliers, 31 - exponents, *zero_points),
            output_dtype=dtype,
            scale32=True,
            rounding_mode="DOUBLE_ROUND",
            per_channel=len(scales) > 1,
            input_unsigned=False,
            output_unsigned=False,
        )

    def add_convolution(
        self, x: str, filters: int | None, kernel: int = 1, stride: int = 1, relu: bool = True
    ) -> str:
        """Depthwise if `filters` is None. The activation is ReLU6."""
        channels = self.get_shape(x)[3]
        shape = (filters, kernel, kernel, channels) if filters else (kernel, kernel, channels, 1)
        length, output_channels = kernel**2 * (channels if filters else 1), filters or channels
        if self.dtype is I8:
            weights = self.graph.add_constant(I8, self.random.integers(-127, 128, shape))
            bias = self.graph.add_constant(I32, self.random.integers(-2000, 2000, output_channels))
        else:
            weights = self.add_weights(shape, math.sqrt((2 if relu else 1) / length))
            bias = self.add_weights((output_channels,), 0.1)
        x = self.graph.add_node(
            "CONV2D" if filters else "DEPTHWISE_CONV2D",
            *(x, weights, bias, self._get_zero_point(), [0]),
            pad=(max(kernel - stride, 0) // 2, kernel // 2) * 2,
            stride=(stride, stride),
            acc_type=self.accumulator,
        )
        if self.dtype is I8:  # the scales keep the activations spread over the type's range
            scales = self.random.uniform(1.0, 1.5, output_channels) / math.sqrt(length)
            x = self.add_rescale(x, I8, scales / INT8_WEIGHT_DEVIATION)
        low, high = (ZERO_POINT, 120) if self.dtype is I8 else (0.0, 6.0)
        return self.graph.add_node("CLAMP", x, min_val=low, max_val=high) if relu else x

    def add_residual(self, x: str, y: str) -> str:
        if self.dtype is not I8:
            return self.apply_binary("ADD", x, y)
        terms = [self.add_rescale(term, I32, np.array([2.0**10])) for term in (x, y)]
        return self.add_rescale(self.graph.add_node("ADD", *terms), I8, np.array([0.7 / 2**10]))

    def add_inverted_bottleneck(self, x: str, expansion: int, filters: int, stride: int) -> str:
        y = self.add_convolution(x, expansion * self.get_shape(x)[3]) if expansion > 1 else x
        y = self.add_convolution(self.add_convolution(y, None, 3, stride), filters, relu=False)
        return self.add_residual(x, y) if self.get_shape(y) == self.get_shape(x) else y

    def add_global_average(self, x: str) -> str:
        zero_point, kernel = self._get_zero_point(), self.get_shape(x)[1:3]
        return self.graph.add_node(
            "AVG_POOL2D", x, zero_point, zero_point, kernel=kernel, acc_type=self.accumulator
        )

    def add_matmul(self, a: str, b: str) -> str:
        if self.dtype is BF16:  # its products come only in FP32
            return self.graph.add_node(
                "CAST", self.graph.add_node("MATMUL", a, b, [0], [0]), output_dtype=BF16
            )
        return self.graph.add_node("MATMUL", a, b, [0], [0], output_dtype=self.dtype)

    def add_linear(self, x: str, width: int) -> str:
        length = self.get_shape(x)[2]
        product = self.add_matmul(x, self.add_weights((1, length, width), length**-0.5))
        return self.apply_binary("ADD", product, self.add_weights((1, 1, width), 0.1))

    def add_softmax(self, x: str) -> str:
        axis = len(self.get_shape(x)) - 1
        shifted = self.apply_binary("SUB", x, self.graph.add_node("REDUCE_MAX", x, axis=axis))
        powers = self.graph.add_node("EXP", shifted)
        total = self.graph.add_node("REDUCE_SUM", powers, axis=axis)
        return self.apply_binary("MUL", powers, self.graph.add_node("RECIPROCAL", total))

    def add_layer_norm(self, x: str) -> str:
        width = self.get_shape(x)[2]

        def add_mean(terms: str) -> str:
            return self.apply_binary("MUL", self.graph.add_node("REDUCE_SUM", terms, axis=2), 1 / width)

        centered = self.apply_binary("SUB", x, add_mean(x))
        variance = self.apply_binary("ADD", add_mean(self.apply_binary("MUL", centered, centered)), 1e-5)
        normalized = self.apply_binary("MUL", centered, self.graph.add_node("RSQRT", variance))
        scaled = self.apply_binary("MUL", normalized, self.add_weights((1, 1, width), 0.1, mean=1.0))
        return self.apply_binary("ADD", scaled, self.add_weights((1, 1, width), 0.1))

    def add_attention(self, x: str, head_count: int, mask_value: float) -> str:
        """Causal self-attention. `mask_value` is added to the scores of later positions."""
        _, length, width = self.get_shape(x)
        head_width = width // head_count

        def add_heads(*permutation: int) -> str:
            heads = self.graph.add_node(
                "RESHAPE", self.add_linear(x, width), [length, head_count, head_width]
            )
            return self.graph.add_node("TRANSPOSE", heads, perms=permutation)

        scores = self.add_matmul(add_heads(1, 0, 2), add_heads(1, 2, 0))
        mask = self.graph.add_constant(self.dtype, np.triu(np.full((1, length, length), mask_value), 1))
        scores = self.apply_binary("ADD", self.apply_binary("MUL", scores, head_width**-0.5), mask)
        mixed = self.add_matmul(self.add_softmax(scores), add_heads(1, 0, 2))
        merged = self.graph.add_node("TRANSPOSE", mixed, perms=(1, 0, 2))
        return self.add_linear(self.graph.add_node("RESHAPE", merged, [1, length, width]), width)

    def add_gelu(self, x: str) -> str:
        error_function = self.graph.add_node("ERF", self.apply_binary("MUL", x, math.sqrt(0.5)))
        return self.apply_binary(
            "MUL", self.apply_binary("MUL", x, 0.5), self.apply_binary("ADD", error_function, 1)
        )

    def add_pre_norm_block(self, x: str, head_count: int, hidden_width: int) -> str:
        """A transformer block with GELU."""
        x = self.add_residual(x, self.add_attention(self.add_layer_norm(x), head_count, -1e4))
        hidden = self.add_gelu(self.add_linear(self.add_layer_norm(x), hidden_width))
        return self.add_residual(x, self.add_linear(hidden, self.get_shape(x)[2]))

    def add_lstm_cell(self, x: str, hidden: str, cell: str) -> tuple[str, str]:
        """The next hidden and cell states."""
        shape = self.get_shape(hidden)
        gates = self.add_linear(self.graph.add_node("CONCAT", x, hidden, axis=2), 4 * shape[2])
        input_gate, forget_gate, output_gate, candidate = (
            self.graph.add_node(op, self.graph.add_node("SLICE", gates, [0, 0, index * shape[2]], shape))
            for index, op in enumerate(("SIGMOID", "SIGMOID", "SIGMOID", "TANH"))
        )
        kept, added = (
            self.apply_binary("MUL", forget_gate, cell),
            self.apply_binary("MUL", input_gate, candidate),
        )
        cell = self.apply_binary("ADD", kept, added)
        return self.apply_binary("MUL", output_gate, self.graph.add_node("TANH", cell)), cell

    def _get_zero_point(self) -> list[int]:
        return [ZERO_POINT if self.dtype is I8 else 0]
