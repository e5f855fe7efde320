"""Models on NumPy arrays."""

from __future__ import annotations

import json
import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from luffer import _arrays, _native

_Inputs = Mapping[str, ArrayLike] | Sequence[ArrayLike]
_Outputs = dict[str, NDArray[Any]] | list[NDArray[Any]]


@dataclass(frozen=True)
class Port:
    """What a model declares of an input or an output. `None` stands for whatever it leaves open."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    type: str = field(default="", compare=False, repr=False)
    """As `luffer info` prints it, such as `sequence<map<string,f32>>`."""


class _Runner:
    """Calls a native session or state, with arrays by name or in order."""

    def __init__(self, native: _native.Session | _native.State) -> None:
        self._native = native
        inputs, outputs = json.loads(native.ports())
        self.inputs = tuple(_port(name, _arrays.Declared(*declared)) for name, declared in inputs)
        self.outputs = tuple(_port(name, _arrays.Declared(*declared)) for name, declared in outputs)
        types = {position: _arrays.Declared(*declared) for position, (_, declared) in enumerate(inputs)}
        self._containers = {position: it for position, it in types.items() if it.parts or it.is_optional}
        self._absent: dict[str, Any] = {inputs[position][0]: None for position, it in types.items() if it.is_optional}
        self._input_names = dict.fromkeys(port.name for port in self.inputs).keys()

    def run(self, inputs: _Inputs, timeout: float | None) -> _Outputs:
        limit = None if timeout is None else timedelta(seconds=timeout)
        outputs = list(map(_arrays.take, self._native.run(self.given(inputs), _ctrl_c_raises_here(), limit)))
        if isinstance(inputs, Mapping):
            return {port.name: output for port, output in zip(self.outputs, outputs, strict=True)}
        return outputs

    def given(self, inputs: _Inputs) -> list[_native.Given]:
        if isinstance(inputs, Mapping):
            if inputs.keys() != self._input_names:
                inputs = {**self._absent, **inputs}
                unknown = [str(name) for name in inputs if name not in self._input_names]
                _native.check_names(unknown, [name for name in self._input_names if name not in inputs])
            inputs = [inputs[port.name] for port in self.inputs]
        elif not isinstance(inputs, Sequence):
            raise TypeError(f"expected a dict or a list of arrays, found {type(inputs).__name__}")
        if not self._containers:
            return [_arrays.give(value) for value in inputs]
        types = map(self._containers.get, range(len(inputs)))
        return [_arrays.give_as(x, it) if it else _arrays.give(x) for x, it in zip(inputs, types, strict=True)]


class Session:
    """A model that is ready to run: ONNX, TFLite, a SavedModel, a frozen TensorFlow graph, StableHLO or HLO text.

    Any number of threads may run it at once. A setting that is left out comes from its `LUFFER_*` variable.

    Args:
        path: The model's file, which must not change while the session lives; or its contents.
        mode: When to compile; `auto` by default.
        threads: How many threads one kernel may use.
        cpu: The instructions that generated code may use.
        backend: `cranelift` compiles everything with Cranelift, whose vectors have 128 bits.
        cache_dir: Where compiled code is kept between processes.
        feed: Interior tensors or weights to take as inputs.
        fetch: Tensors to compute, in place of the model's outputs.
        check_indices: Whether an index out of range in a gather or scatter is an error, rather than clamped or skipped.
        dynamic: Symbolic dimensions, inputs, or dimensions such as `x[1]`, whose sizes are run-time sizes from the
            first call. A dict gives each a maximum, up to which one compile serves.
        donate: Inputs whose arrays a run may overwrite, to return an output in their memory.
        signature: That of a SavedModel or a TFLite model; by default `serving_default`, or the only one.
        tags: Those of a SavedModel's graph; by default `serve`, or the only graph's.
        variables: Weights to turn into variables, by name or by a pattern in which `*` stands for any text.
        gradient_of: A tensor whose sum's gradients become the further outputs `grad:NAME`.
        wrt: The inputs and weights to take those for, by name or pattern.
        loss: Compares `gradient_of` with a new input `target`. The gradients are then those of a new output `loss`.
        optimizer: Makes each run a training step, which updates the weights in `wrt` in place.
        learning_rate: The optimizer's. It is the variable `train:rate`.
        format: For a model that is given as bytes, the extension that its file would have.
        plugins: C plugins with ops and kernels, or folders of them.
    """

    def __init__(
        self,
        path: str | PathLike[str] | bytes,
        mode: Literal["auto", "strict", "lazy", "async", "off"] | None = None,
        *,
        threads: int | None = None,
        cpu: Literal["native", "avx512", "avx2", "baseline", "avx512vnni", "avx2vnni", "dotprod", "i8mm"] | None = None,
        backend: Literal["auto", "cranelift"] | None = None,
        cache_dir: str | PathLike[str] | None = None,
        feed: Sequence[str] = (),
        fetch: Sequence[str] = (),
        check_indices: bool | None = None,
        dynamic: Sequence[str] | Mapping[str, int | None] = (),
        donate: Sequence[str] = (),
        signature: str | None = None,
        tags: Sequence[str] = (),
        variables: Sequence[str] = (),
        gradient_of: str | None = None,
        wrt: Sequence[str] = (),
        loss: Literal["squared-error", "cross-entropy", "product"] | None = None,
        optimizer: Literal["sgd", "adam"] | None = None,
        learning_rate: float = 0.001,
        format: str = "onnx",
        plugins: Sequence[str | PathLike[str]] = (),
    ) -> None:
        if gradient_of is None and (wrt or loss or optimizer):
            raise TypeError("wrt, loss and optimizer need gradient_of")
        sizes = dynamic if isinstance(dynamic, Mapping) else dict.fromkeys(_names(dynamic))
        settings = {"mode": mode, "threads": threads, "cpu": cpu, "backend": backend, "cache_dir": cache_dir}
        options = {"feed": feed, "fetch": fetch, "donate": donate, "dynamic": list(sizes.items()), "plugins": plugins}
        choice = {"signature": signature, "tags": _names(tags), "check_indices": check_indices, "format": format}
        gradient = {"variables": _names(variables), "gradient_of": gradient_of, "wrt": _names(wrt)}
        training = {"loss": loss, "optimizer": optimizer, "learning_rate": learning_rate}
        self._native = _native.Session(path, {**settings, **options, **choice, **gradient, **training})
        self._runner = _Runner(self._native)
        self._chosen: dict[tuple[str, ...], _Runner] = {}

    @property
    def inputs(self) -> tuple[Port, ...]:
        """What `run` takes, in order."""
        return self._runner.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """What `run` gives, in order."""
        return self._runner.outputs

    @overload
    def run(
        self, inputs: Mapping[str, ArrayLike], outputs: Sequence[str] | None = None, *, timeout: float | None = None
    ) -> dict[str, NDArray[Any]]: ...

    @overload
    def run(
        self, inputs: Sequence[ArrayLike], outputs: Sequence[str] | None = None, *, timeout: float | None = None
    ) -> list[NDArray[Any]]: ...

    def run(
        self,
        inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike],
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[str, NDArray[Any]] | list[NDArray[Any]]:
        """Runs the model without the GIL. Inputs by name give outputs by name, and a list gives a list.

        Dense row-major inputs are read where they are, and must not change before the call returns. On the
        main thread, Ctrl-C stops the run. With `outputs`, it computes only those tensors; each choice of them is
        compiled on its own. Strings are arrays of `str`, a sequence is a list, a map is a dict, and an empty optional
        is `None`. A run that takes more than `timeout` seconds is an error.
        """
        if outputs is None:
            return self._runner.run(inputs, timeout)
        names = _names(outputs)
        if names not in self._chosen:
            self._chosen[names] = _Runner(self._native.fetching(names))
        return self._chosen[names].run(inputs, timeout)

    def state(self, ties: Mapping[str, str]) -> State:
        """A new state, in which each output feeds an input of the next run: `{"present.*": "past_key_values.*"}`."""
        return State(self._native.state(list(ties.items())))

    @property
    def metadata(self) -> dict[str, str]:
        """What an ONNX model's author says of it, such as its labels."""
        return dict(self._native.metadata())

    def wait_for_compiles(self) -> None:
        """Blocks until no compile is left in the background."""
        self._native.wait_for_compiles()

    def variables(self) -> dict[str, NDArray[Any]]:
        """Each variable's value as it is now."""
        return {name: _arrays.take(self._native.read(name)) for name in self._native.variable_names()}

    def assign(self, variable: str, value: ArrayLike) -> None:
        """Sets a variable to a copy of `value`."""
        self._native.assign(variable, _arrays.give(value))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the variables to a `.safetensors` or `.npz` file, which appears whole or not at all."""
        self._native.save(path)

    def load(self, path: str | PathLike[str]) -> None:
        """Sets the variables from such a file. If any is missing, unknown or of another shape, none changes."""
        self._native.load(path)

    def stats(self) -> dict[str, Any]:
        """Counts of hits, misses and compiles, and times in milliseconds: in all, by cluster and by signature."""
        return dict(json.loads(self._native.stats()))

    def explain(self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike] | None = None) -> dict[str, Any]:
        """The clusters and the nodes outside them, as `luffer explain --json` has them; with inputs, fusions too."""
        return dict(json.loads(self._native.explain(None if inputs is None else self._runner.given(inputs))))


class State:
    """What a session's runs hand on to each other, such as a decoder's keys and values. `Session.state` makes one.

    A tensor to which the model appends is kept with room to spare, so a step costs what it appends. A tied input
    starts as zeros, and with size 0 where the given inputs do not settle a size. One thread may run it at a time.
    """

    def __init__(self, native: _native.State) -> None:
        self._native = native
        self._runner = _Runner(native)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """What `run` takes, in order: the session's inputs that are not tied."""
        return self._runner.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """What `run` gives, in order: the session's outputs that are not tied."""
        return self._runner.outputs

    @overload
    def run(self, inputs: Mapping[str, ArrayLike], *, timeout: float | None = None) -> dict[str, NDArray[Any]]: ...

    @overload
    def run(self, inputs: Sequence[ArrayLike], *, timeout: float | None = None) -> list[NDArray[Any]]: ...

    def run(
        self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike], *, timeout: float | None = None
    ) -> dict[str, NDArray[Any]] | list[NDArray[Any]]:
        """Runs the session, and keeps the tied outputs. A run that fails leaves the state as it was."""
        return self._runner.run(inputs, timeout)

    def __getitem__(self, name: str) -> NDArray[Any] | None:
        """A copy of what the tied input of this name will be given; `None` if it is yet to start."""
        value = self._native.get(name)
        return None if value is None else _arrays.take(value)

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        """Sets a tied input to a copy of `value`."""
        self._native.set(name, _arrays.give(value))

    def reset(self) -> None:
        """Makes it as new."""
        self._native.reset()

    def copy(self) -> State:
        """A state that goes its own way from here. Nothing is copied until both have run."""
        return State(self._native.copy())

    def __copy__(self) -> State:
        return self.copy()

    def __deepcopy__(self, _: object) -> State:
        return self.copy()


def cache_entries(cache_dir: str | PathLike[str] | None = None) -> list[dict[str, Any]]:
    """The disk cache's entries, as `luffer cache ls --json` has them. By default, those in the usual folder."""
    return list(json.loads(_native.cache_entries(cache_dir)))


def _names(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise TypeError("expected a list of names, found one string")
    return tuple(names)


def _port(name: str, declared: _arrays.Declared) -> Port:
    dtype = None if declared.element is None else _arrays.dtype_of(declared.element)
    return Port(name, dtype, None if declared.sizes is None else tuple(declared.sizes), declared.text)


def _ctrl_c_raises_here() -> bool:
    """A handler of the program's own may want the run to go on."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
