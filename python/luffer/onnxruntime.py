"""The usual part of ONNX Runtime's interface, so that a program can switch with `import luffer.onnxruntime as ort`."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from luffer._session import Port, Session

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "SessionOptions",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_PROVIDER = "CPUExecutionProvider"

_ELEMENTS = {"f32": "float", "f64": "double", "f16": "float16", "bf16": "bfloat16"}
_ELEMENTS |= {f"{sign[:1] or 'i'}{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Of whatever is set on it, only the number of threads matters."""

    intra_op_num_threads = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own workings."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A `luffer.Session`, which is its attribute `session`. Whichever providers are asked for, it runs on the CPU."""

    def __init__(
        self,
        path_or_bytes: str | PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **_: Any,
    ) -> None:
        threads = sess_options.intra_op_num_threads if sess_options else 0
        self.session = Session(path_or_bytes, threads=threads if threads > 0 else None)
        self._types = {port.name: port.dtype for port in self.session.inputs}
        self._outputs = [port.name for port in self.session.outputs]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs in the order of their names, or all of them."""
        names = list(output_names or self._outputs)
        inputs = {name: self._as_input(name, value) for name, value in input_feed.items()}
        outputs = self.session.run(inputs, None if set(names) == set(self._outputs) else list(dict.fromkeys(names)))
        return [outputs[name] for name in names]

    def _as_input(self, name: str, value: Any) -> Any:
        """Nested lists take the input's type."""
        dtype = self._types.get(name)
        return np.asarray(value, dtype) if isinstance(value, list) and dtype is not None else value

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self.session.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self.session.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self.session.metadata)

    def get_providers(self) -> list[str]:
        return [_PROVIDER]


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Luffer logs nothing."""


def disable_telemetry_events() -> None:
    """Luffer has none."""


def _spelled(text: str) -> str:
    """`sequence<map<string,f32>>` becomes `seq(map(string,tensor(float)))`."""
    kind, _, inner = text.removesuffix(">").partition("<")
    if kind == "map":
        key, _, value = inner.partition(",")
        return f"map({_ELEMENTS.get(key, key)},{_spelled(value)})"
    if inner:
        return f"{kind.replace('sequence', 'seq')}({_spelled(inner)})"
    element = kind.partition("[")[0]
    return f"tensor({_ELEMENTS.get(element, element)})"


def _node_arg(port: Port) -> NodeArg:
    return NodeArg(port.name, _spelled(port.type), list(port.shape or ()))
