"""Typed attributes. Those that several operator families share are declared here."""

from dataclasses import dataclass, replace

from workers import dtypes
from workers.dtypes import DType


@dataclass(frozen=True, slots=True)
class Attribute[T]:
    """The declaration of one entry of `Node.attrs`, and the typed key for `NodeContext.get_attribute`."""

    name: str
    # int, bool, str, bytes, DType, tuple[int, ...], or float for a number of the input's element type
    type: type[T]
    default: T | None = None  # None: a node must state the value
    length: int | None = None  # of a list, if the operator fixes it
    choices: tuple[str, ...] = ()  # of an enum, in the order of their serialized values, from 1


type ListAttribute = Attribute[tuple[int, ...]]

AXIS = Attribute("axis", int)
NAN_MODE = Attribute("nan_mode", str, "PROPAGATE", choices=("PROPAGATE", "IGNORE"))
ACC_TYPE = Attribute("acc_type", DType)
LOCAL_BOUND = Attribute("local_bound", bool, False)
INPUT_UNSIGNED = Attribute("input_unsigned", bool, False)
SCALE_BLOCK_SIZE = Attribute("block_size", int, dtypes.BLOCK_SIZE)

# No graph has these. A comparison sets them for another result that the spec allows, or a cheaper bound.
ORDER_ZEROS = Attribute("order_zeros", bool, False)  # +0 compares greater than -0
OPERANDS_FLUSHED = Attribute("operands_flushed", bool, False)  # subnormal operands were replaced by zeros
FLOAT32_BOUND = Attribute("float32_bound", bool, False)  # a matrix product's bound is only an estimate

KERNEL = Attribute("kernel", tuple[int, ...], length=2)
STRIDE = Attribute("stride", tuple[int, ...], (1, 1), length=2)
DILATION = Attribute("dilation", tuple[int, ...], (1, 1), length=2)
PAD = Attribute("pad", tuple[int, ...], (0, 0, 0, 0), length=4)
OUT_PAD = replace(PAD, name="out_pad")
