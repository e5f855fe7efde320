"""NumPy arrays as the native module passes them: bytes, the name of a type, and sizes."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from luffer._native import Given, Returned

_LETTERS = {"bfloat": "bf", "float": "f", "int": "i", "uint": "u", "complex": "c"}
_WORDS = {letters: word for word, letters in _LETTERS.items()}


@functools.cache
def _element(dtype: np.dtype[Any]) -> str:
    return re.sub(r"^[a-z]+", lambda word: _LETTERS.get(word[0], word[0]), dtype.name).replace("_", "")


@functools.cache
def dtype_of(element: str) -> np.dtype[Any]:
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
    if not (array.flags.c_contiguous and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    data = np.empty(0, np.uint8) if array.dtype.hasobject else array.reshape(-1).view(np.uint8)
    return data, _element(array.dtype), array.shape


def take(returned: Returned) -> NDArray[Any]:
    memory, element, shape = returned
    return np.ndarray(shape, dtype_of(element), memory)
