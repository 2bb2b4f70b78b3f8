"""One spatial axis of a convolution, ordinary or transposed, in one form.

Step `q` and tap `t` read input `q * stride + t * dilation - origin`. Each step gives `period` outputs, its
phases, from `q * period + offset` on. Only a transposed convolution has more than one: each phase is an
ordinary convolution with every `period`-th weight, so no zeros are spread between the inputs.
"""

import math
from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    inputs: int
    outputs: int
    kernel: int
    taps: int
    origin: int
    stride: int = 1
    dilation: int = 1
    period: int = 1
    offset: int = 0
    is_transposed: bool = False

    @classmethod
    def from_forward(
        cls, inputs: int, outputs: int, kernel: int, pad: int, stride: int, dilation: int
    ) -> Axis:
        return cls(inputs, outputs, kernel, kernel, pad, stride, dilation)

    @classmethod
    def from_transposed(cls, inputs: int, outputs: int, kernel: int, out_pad: int, stride: int) -> Axis:
        period = stride if inputs > 1 else kernel  # any stride serves a single input
        taps = math.ceil(kernel / period)
        return cls(inputs, outputs, kernel, taps, taps - 1, period=period, offset=out_pad, is_transposed=True)

    @property
    def has_padding(self) -> bool:
        """Whether a tap may fall outside the input."""
        last = (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation
        return self.is_transposed or self.origin > 0 or last >= self.inputs

    def get_steps(self, phases: range) -> range:
        """The steps in which one of the phases falls inside the output."""
        last = (self.outputs - 1 - self.offset - phases.start) // self.period
        return range(-((self.offset + phases[-1]) // self.period), last + 1)

    def get_output_range(self, steps: range, phases: range) -> range:
        """For all phases, one phase or one step. The range may pass the output's ends."""
        first = steps.start * self.period + phases.start + self.offset
        last = steps[-1] * self.period + phases[-1] + self.offset
        return range(first, last + 1, self.period if len(phases) == 1 else 1)

    def get_active_taps(self, steps: range, phases: range) -> range:
        """The taps, without those at either end that read only padding."""
        first = -((steps[-1] * self.stride - self.origin) // self.dilation)
        last = (self.inputs - 1 + self.origin - steps.start * self.stride) // self.dilation
        first_with_weight = self.taps - 1 - (self.kernel - 1 - phases.start) // self.period
        return range(max(first, first_with_weight), min(last + 1, self.taps))

    def get_reached_steps(self, steps: range, taps: range) -> range:
        first = -((taps[-1] * self.dilation - self.origin) // self.stride)
        last = (self.inputs - 1 + self.origin - taps.start * self.dilation) // self.stride
        return range(max(first, steps.start), min(last + 1, steps.stop))

    def get_reached_phases(self, phases: range, taps: range) -> range:
        return range(phases.start, min(phases.stop, self.kernel - (self.taps - taps.stop) * self.period))

    def get_pitch(self, steps: int, taps: int) -> int:
        """The distance between the inputs that this many steps and taps read."""
        return math.gcd(self.stride if steps > 1 else 0, self.dilation if taps > 1 else 0) or 1

    def get_span(self, steps: int, taps: int) -> int:
        return ((steps - 1) * self.stride + (taps - 1) * self.dilation) // self.get_pitch(steps, taps) + 1

    def get_input_range(self, steps: range, taps: range) -> range:
        """The range may pass the input's ends."""
        first = steps.start * self.stride + taps.start * self.dilation - self.origin
        last = steps[-1] * self.stride + taps[-1] * self.dilation - self.origin
        return range(first, last + 1, self.get_pitch(len(steps), len(taps)))

    def get_kernel_positions(self, phases: range, taps: range) -> np.ndarray:
        """Of a transposed axis: kernel positions by phase and tap, some of them past the kernel's end."""
        return np.add.outer(phases, (self.taps - 1 - np.asarray(taps)) * self.period)

    def get_kernel_slice(self, phase: range, taps: range) -> slice:
        """The kernel positions of taps that reach a single phase."""
        if not self.is_transposed:
            return slice(taps.start, taps.stop)
        first = phase.start + (self.taps - 1 - taps.start) * self.period
        stop = first - len(taps) * self.period
        return slice(first, stop if stop >= 0 else None, -self.period)

    def get_outputs_using(self, position: int) -> slice:
        """The outputs for which a kernel position falls inside the input."""
        if self.is_transposed:
            first = position + self.offset
            return clip_range(range(first, first + self.inputs * self.period, self.period), self.outputs)[0]
        steps = self.get_reached_steps(range(self.outputs), range(position, position + 1))
        return slice(steps.start, steps.start + len(steps))

    def get_terms(self, output: int) -> tuple[range, range]:
        """The inputs and kernel positions that one output multiplies, in the spec's order."""
        step, phase = divmod(output - self.offset, self.period)
        taps = self.get_active_taps(range(step, step + 1), range(phase, phase + 1))
        first = step * self.stride - self.origin
        inputs = range(first + taps.start * self.dilation, first + taps.stop * self.dilation, self.dilation)
        if not self.is_transposed:
            return inputs, taps
        return inputs[::-1], range(phase, self.kernel, self.period)[self.taps - taps.stop :][: len(taps)]


def clip_range(span: range, size: int) -> tuple[slice, slice]:
    """What lies in 0..size of a range: as an index into that axis, and as one into the range."""
    start = max(-(span.start // span.step), 0)
    stop = max(min((size - 1 - span.start) // span.step + 1, len(span)), start)
    first = span.start + start * span.step
    return slice(first, first + (stop - start) * span.step, span.step), slice(start, stop)
