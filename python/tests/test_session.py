"""`luffer.Session`, and the command."""

import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import luffer
import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) - 6
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def model(tmp_path: Path) -> Path:
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["product"]), helper.make_node("Relu", ["product"], ["y"])],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 4])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), tmp_path / "layer.onnx")
    return tmp_path / "layer.onnx"


def test_inputs_go_by_name_or_in_order(model: Path) -> None:
    session, expected = luffer.Session(model, mode="strict"), np.maximum(X @ WEIGHTS, 0)
    assert session.inputs == (luffer.Port("x", np.dtype(np.float32), ("batch", 3)),)
    np.testing.assert_array_equal(session.run({"x": X})["y"], expected, strict=True)
    for x in (np.asfortranarray(X), X.astype(">f4")):
        np.testing.assert_array_equal(session.run([x])[0], expected)
    assert session.run([X[:0]])[0].shape == (0, 4)
    stats = session.stats()
    assert (stats["compiles"], stats["hits"], len(stats["clusters"][0]["by_signature"])) == (2, 2, 2)
    assert session.explain([X])["parts"][0]["fusions"]
    np.testing.assert_array_equal(luffer.Session(model, fetch=["product"]).run([X])[0], X @ WEIGHTS)


def test_sessions_share_a_disk_cache(model: Path) -> None:
    for hits in (0, 1):
        session = luffer.Session(model, mode="strict", cache_dir=model.parent / "cache")
        session.run([X])
        assert session.stats()["disk_hits"] == hits


def test_cranelift_can_compile_everything(model: Path) -> None:
    session, x = luffer.Session(model, mode="strict", backend="cranelift"), np.tile(X, (50, 1))
    np.testing.assert_array_equal(session.run([x])[0], np.maximum(x @ WEIGHTS, 0), strict=True)
    assert {fusion["backend"] for fusion in session.explain([x])["parts"][0]["fusions"]} == {"cranelift"}
    with pytest.raises(luffer.Error, match="expected one of auto, cranelift, found 'llvm'"):
        luffer.Session(model, backend="llvm")  # type: ignore[arg-type]


def test_arrays_are_not_copied(model: Path) -> None:
    session, x = luffer.Session(model), np.ones((100_000, 3), np.float32)
    tracemalloc.start()
    (y,) = session.run([x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10 and y.flags.writeable and not y.flags.owndata


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i1", bool), ("i4", ml_dtypes.int4), ("bf16", ml_dtypes.bfloat16), ("f8E4M3FN", ml_dtypes.float8_e4m3fn)],
)
def test_an_output_never_aliases_an_input(tmp_path: Path, element: str, dtype: type) -> None:
    tensor = f"tensor<3x{element}>"
    (tmp_path / "m.mlir").write_text(f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}")
    x = np.array([-3, 0, 2]).astype(dtype)
    (y,) = luffer.Session(tmp_path / "m.mlir", mode="off").run([x])
    assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes()) and not np.shares_memory(x, y)


def test_errors_say_what_was_expected(model: Path) -> None:
    session = luffer.Session(model)
    for action, message in [
        (lambda: session.run({"z": X}), "^no input is named 'z'; input 'x' is missing$"),
        (lambda: session.run([X.astype(np.float64)]), r"input 'x': expected f32\[batch,3\], found f64\[2,3\]"),
        (lambda: session.run([np.array([None])]), "input 'x': arrays of object"),
        (lambda: session.run([]), "expected 1 inputs"),
        (lambda: luffer.Session(model, threads=0), "threads, found 0"),
        (lambda: luffer.Session(model.with_name("absent.onnx")), "absent.onnx"),
    ]:
        with pytest.raises(luffer.Error, match=message):
            action()


COUNTDOWN = """hlo 1
@more(%n: i32[]) { %zero = constant i32[] {0} %more = compare(%n, %zero) direction=ne return %more }
@step(%n: i32[]) { %two = constant i32[] {2} %next = sub(%n, %two) return %next }
@main(%start: i32[]) { %end = while(%start) condition=@more body=@step return %end }"""


@pytest.mark.parametrize("mode", ["strict", "off"])
def test_ctrl_c_stops_an_endless_loop(tmp_path: Path, mode: str) -> None:
    (tmp_path / "m.hlo").write_text(COUNTDOWN)
    session = luffer.Session(tmp_path / "m.hlo", mode=mode)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        session.run([np.int32(1)])
    assert session.run([np.int32(10)]) == [0]
    signal.signal(signal.SIGINT, earlier)


def test_the_command_is_installed(model: Path) -> None:
    def status(*arguments: str | Path) -> int:
        return subprocess.run([Path(sys.executable).with_name("luffer"), *arguments], check=False).returncode

    assert [status("run", model, "--random-inputs", "--shape=batch=2"), status("info", "absent"), status("?")] == [
        0,
        1,
        2,
    ]


def test_sessions_do_not_need_jax(model: Path) -> None:
    program = f"import luffer, sys; luffer.Session({str(model)!r}); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
