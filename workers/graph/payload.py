"""The embedded data of a tensor as a value: it compares, hashes and pickles by content."""

from collections.abc import Callable
from typing import Any, NoReturn

from workers.errors import Malformed
from workers.values import Scaled, Value


class Payload:
    """Decodes when called, because negative tests often hold data that cannot be decoded."""

    __slots__ = ("_arguments", "_decode")

    def __init__(self, decode: Callable[..., Value], *arguments: Any) -> None:
        self._decode, self._arguments = decode, arguments

    @classmethod
    def from_value(cls, value: Value) -> Payload:
        return cls(lambda: value)

    def __call__(self) -> Value:
        return self._decode(*self._arguments)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Payload) and self._get_content() == other._get_content())

    def __hash__(self) -> int:
        return hash(self._get_content())

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return Payload.from_value, (self(),)
        except Malformed as error:
            return Payload, (_raise_malformed, str(error))

    def _get_content(self) -> tuple[bytes, ...] | str:
        try:
            value = self()
        except Malformed as error:
            return str(error)
        arrays = (value.values, value.scales) if isinstance(value, Scaled) else (value,)
        return tuple(array.tobytes() for array in arrays)


def _raise_malformed(message: str) -> NoReturn:
    raise Malformed(message)
