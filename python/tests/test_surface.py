"""A snapshot of what Python programs may rely on. Add to it, and take nothing away."""

import dataclasses
import enum
import inspect
from pathlib import Path

import luffer
import luffer.onnxruntime as ort
import numpy as np

COUNTS = {"hits", "misses", "uncompiled_runs", "compiles", "failed_compiles", "signatures", "evictions"}
COUNTS |= {"disk_hits", "disk_writes", "remote_hits", "compile_ms", "prepare_ms", "run_ms", "uncompiled_ms"}


def describe(member: object) -> str:
    if not callable(member):
        return type(member).__name__
    parameters = inspect.signature(member).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def members(owner: type) -> dict[str, str]:
    return {name: describe(member) for name, member in vars(owner).items() if name[0] != "_"}


def test_names() -> None:
    assert dir(luffer) == ["Error", "InferenceSession", "Port", "Session", "State", "__version__", "cache_entries"]
    assert issubclass(luffer.Error, Exception)
    assert [field.name for field in dataclasses.fields(luffer.Port)] == ["name", "dtype", "shape", "type"]
    assert describe(luffer.Session) == (
        "(path, mode=None, *, threads=None, cpu=None, backend=None, cache_dir=None, feed=(), fetch=(), "
        "check_indices=None, dynamic=(), donate=(), signature=None, tags=(), variables=(), gradient_of=None, wrt=(), "
        "loss=None, optimizer=None, learning_rate=0.001, format='onnx', plugins=())"
    )
    assert members(luffer.Session) == {
        "inputs": "property",
        "outputs": "property",
        "run": "(self, inputs, outputs=None, *, timeout=None)",
        "state": "(self, ties)",
        "metadata": "property",
        "wait_for_compiles": "(self)",
        "variables": "(self)",
        "assign": "(self, variable, value)",
        "save": "(self, path)",
        "load": "(self, path)",
        "stats": "(self)",
        "explain": "(self, inputs=None)",
    }
    assert members(luffer.State) == {
        "inputs": "property",
        "outputs": "property",
        "run": "(self, inputs, *, timeout=None)",
        "reset": "(self)",
        "copy": "(self)",
    }
    assert vars(luffer.State).keys() >= {"__getitem__", "__setitem__", "__copy__", "__deepcopy__"}
    assert describe(luffer.cache_entries) == "(cache_dir=None)"


def test_names_in_place_of_onnx_runtime() -> None:
    exported = {name: getattr(ort, name) for name in ort.__all__}
    assert {name: "enum" if isinstance(it, enum.EnumMeta) else describe(it) for name, it in exported.items()} == {
        "ExecutionMode": "enum",
        "GraphOptimizationLevel": "enum",
        "InferenceSession": "(path_or_bytes, sess_options=None, providers=None, provider_options=None, **_)",
        "ModelMetadata": "(custom_metadata_map)",
        "NodeArg": "(name, type, shape)",
        "SessionOptions": "()",
        "disable_telemetry_events": "()",
        "get_available_providers": "()",
        "get_device": "()",
        "set_default_logger_severity": "(severity)",
    }
    assert members(ort.InferenceSession) == {
        "run": "(self, output_names, input_feed, run_options=None)",
        "get_inputs": "(self)",
        "get_outputs": "(self)",
        "get_modelmeta": "(self)",
        "get_providers": "(self)",
    }
    assert members(ort.SessionOptions) == {
        "intra_op_num_threads": "int",
        "add_session_config_entry": "(self, key, value)",
    }
    assert [mode.name for mode in ort.ExecutionMode] == ["ORT_SEQUENTIAL", "ORT_PARALLEL"]
    levels = ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"]
    assert [level.name for level in ort.GraphOptimizationLevel] == levels


def test_keys_of_statistics(tmp_path: Path) -> None:
    (tmp_path / "m.hlo").write_text("hlo 1 @main(%x: i32[]) { %y = neg(%x) return %y }")
    session = luffer.Session(tmp_path / "m.hlo")
    session.run([np.int32(1)])
    total = session.stats()
    (cluster,) = total["clusters"]
    (signature,) = cluster["by_signature"]
    assert total.keys() == COUNTS | {"bytes", "clusters"}
    assert cluster.keys() == COUNTS | {"name", "megamorphic", "by_signature"}
    assert signature.keys() == COUNTS | {"signature", "miss_reason", "compiled", "error", "bytes"}
