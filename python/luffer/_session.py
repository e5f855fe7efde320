"""Models on NumPy arrays."""

from __future__ import annotations

import json
import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from luffer import _arrays, _native


@dataclass(frozen=True)
class Port:
    """What a model declares of an input or an output. `None` stands for whatever it leaves open."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


class Session:
    """A model that is ready to run: ONNX, a frozen TensorFlow graph, StableHLO or HLO text.

    Any number of threads may run it at once. A setting that is left out comes from its `LUFFER_*` variable.

    Args:
        path: The model's file, which must not change while the session lives.
        mode: When to compile; `auto` by default.
        threads: How many threads one kernel may use.
        cpu: The instructions that generated code may use.
        backend: `cranelift` compiles everything with Cranelift, whose vectors have 128 bits.
        cache_dir: Where compiled code is kept between processes.
        feed: Interior tensors or weights to take as inputs.
        fetch: Tensors to compute, in place of the model's outputs.
        check_indices: Whether an index out of range in a gather or scatter is an error, rather than clamped or skipped.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        mode: Literal["auto", "strict", "lazy", "async", "off"] | None = None,
        *,
        threads: int | None = None,
        cpu: Literal["native", "avx512", "avx2", "baseline"] | None = None,
        backend: Literal["auto", "cranelift"] | None = None,
        cache_dir: str | PathLike[str] | None = None,
        feed: Sequence[str] = (),
        fetch: Sequence[str] = (),
        check_indices: bool | None = None,
    ) -> None:
        settings = {"mode": mode, "threads": threads, "cpu": cpu, "backend": backend, "cache_dir": cache_dir}
        self._native = _native.Session(path, {**settings, "feed": feed, "fetch": fetch, "check_indices": check_indices})
        inputs, outputs = json.loads(self._native.ports())
        self._inputs = tuple(_port(*port) for port in inputs)
        self._outputs = tuple(_port(*port) for port in outputs)
        self._input_names = dict.fromkeys(port.name for port in self._inputs).keys()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """What `run` takes, in order."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """What `run` gives, in order."""
        return self._outputs

    @overload
    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]: ...

    @overload
    def run(self, inputs: Sequence[ArrayLike]) -> list[NDArray[Any]]: ...

    def run(
        self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike]
    ) -> dict[str, NDArray[Any]] | list[NDArray[Any]]:
        """Runs the model without the GIL. Inputs by name give outputs by name, and a list gives a list.

        Dense row-major inputs are read where they are, and must not change before the call returns. On the
        main thread, Ctrl-C stops the run.
        """
        outputs = [_arrays.take(output) for output in self._native.run(self._given(inputs), _ctrl_c_raises_here())]
        if isinstance(inputs, Mapping):
            return {port.name: output for port, output in zip(self._outputs, outputs, strict=True)}
        return outputs

    def stats(self) -> dict[str, Any]:
        """Counts of hits, misses and compiles, and times in milliseconds: in all, by cluster and by signature."""
        return dict(json.loads(self._native.stats()))

    def explain(self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike] | None = None) -> dict[str, Any]:
        """The clusters and the nodes outside them, as `luffer explain --json` has them; with inputs, fusions too."""
        return dict(json.loads(self._native.explain(None if inputs is None else self._given(inputs))))

    def _given(self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike]) -> list[_native.Given]:
        if isinstance(inputs, Mapping):
            if inputs.keys() != self._input_names:
                unknown = [str(name) for name in inputs if name not in self._input_names]
                _native.check_names(unknown, [name for name in self._input_names if name not in inputs])
            inputs = [inputs[port.name] for port in self._inputs]
        elif not isinstance(inputs, Sequence):
            raise TypeError(f"expected a dict or a list of arrays, found {type(inputs).__name__}")
        return [_arrays.give(value) for value in inputs]


def _port(name: str, element: str | None, sizes: list[int | str | None] | None) -> Port:
    return Port(name, None if element is None else _arrays.dtype_of(element), None if sizes is None else tuple(sizes))


def _ctrl_c_raises_here() -> bool:
    """A handler of the program's own may want the run to go on."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
