"""A snapshot of what Python programs may rely on. Add to it, and take nothing away."""

import dataclasses
import inspect
from pathlib import Path

import luffer
import numpy as np

COUNTS = {"hits", "misses", "uncompiled_runs", "compiles", "failed_compiles", "signatures", "evictions"}
COUNTS |= {"disk_hits", "disk_writes", "remote_hits", "compile_ms", "prepare_ms", "run_ms", "uncompiled_ms"}


def describe(member: object) -> str:
    if not callable(member):
        return type(member).__name__
    parameters = inspect.signature(member).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def test_names() -> None:
    assert dir(luffer) == ["Error", "InferenceSession", "Port", "Session", "State", "__version__", "cache_entries"]
    assert issubclass(luffer.Error, Exception)
    assert [field.name for field in dataclasses.fields(luffer.Port)] == ["name", "dtype", "shape", "type"]
    assert describe(luffer.Session) == (
        "(path, mode=None, *, threads=None, cpu=None, backend=None, cache_dir=None, feed=(), fetch=(), "
        "check_indices=None, dynamic=(), donate=(), signature=None, tags=(), variables=(), gradient_of=None, wrt=(), "
        "loss=None, optimizer=None, learning_rate=0.001, format='onnx', plugins=())"
    )
    assert {name: describe(member) for name, member in vars(luffer.Session).items() if name[0] != "_"} == {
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
    assert {name: describe(member) for name, member in vars(luffer.State).items() if name[0] != "_"} == {
        "inputs": "property",
        "outputs": "property",
        "run": "(self, inputs, *, timeout=None)",
        "reset": "(self)",
        "copy": "(self)",
    }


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
