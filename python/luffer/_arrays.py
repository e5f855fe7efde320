"""NumPy arrays as the native module passes them: bytes, the name of a type, and sizes."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from luffer._native import Given, Returned

_LETTERS = {"bfloat": "bf", "float": "f", "int": "i", "uint": "u", "complex": "c"}
_WORDS = {letters: word for word, letters in _LETTERS.items()}


class Declared(NamedTuple):
    """The library's `TensorType`."""

    element: str | None
    sizes: list[int | str | None] | None
    parts: list[Any]
    is_optional: bool
    text: str


@functools.cache
def _element(dtype: np.dtype[Any]) -> str:
    return re.sub(r"^[a-z]+", lambda word: _LETTERS.get(word[0], word[0]), dtype.name).replace("_", "")


@functools.cache
def dtype_of(element: str) -> np.dtype[Any]:
    if element in ("string", "sequence", "map"):
        return np.dtype(object)
    name = re.sub(r"^[a-z]+", lambda letters: _WORDS.get(letters[0], letters[0]), element)
    name = re.sub(r"^(float\d)e", r"\1_e", name)
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def give(value: ArrayLike) -> Given:
    """Copies only an array that is not dense, row-major and in this machine's byte order."""
    array = np.asarray(value)
    if array.dtype.kind in "OSUT":
        items = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
        if all(isinstance(item, str) for item in items):
            return items, "string", array.shape
    if not (array.flags.c_contiguous and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    data = np.empty(0, np.uint8) if array.dtype.hasobject else array.reshape(-1).view(np.uint8)
    return data, _element(array.dtype), array.shape


def give_as(value: Any, declared: Declared) -> Given:
    """Only the model can say that a list is a sequence, and of what types a dict's keys and values are."""
    parts = [Declared(*part) for part in declared.parts]
    if value is None and declared.is_optional:
        return [], "absent", ()
    if declared.element == "sequence":
        if not isinstance(value, list | tuple):
            raise TypeError(f"expected a list for {declared.text}, found {type(value).__name__}")
        return [give_as(item, parts[0]) for item in value], "sequence", ()
    if declared.element == "map":
        if not isinstance(value, Mapping):
            raise TypeError(f"expected a dict for {declared.text}, found {type(value).__name__}")
        halves = zip((list(value), list(value.values())), parts, strict=True)
        return [give(np.array(half, dtype_of(part.element or ""))) for half, part in halves], "map", ()
    return give(value)


def take(returned: Returned) -> Any:
    if not isinstance(returned, tuple):
        return [take(item) for item in returned] if isinstance(returned, list) else returned
    memory, element, shape = returned
    if element == "string":
        return np.array(memory, object).reshape(shape)
    return np.ndarray(shape, dtype_of(element), memory)
