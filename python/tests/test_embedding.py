"""Models from bytes, timeouts, the cache's listing, and standing in for ONNX Runtime."""

import subprocess
from pathlib import Path

import luffer
import luffer.onnxruntime
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

FOR_EVER = """hlo 1
@always(%x: i64[]) { %t = compare(%x, %x) direction=eq return %t }
@next(%x: i64[]) { %y = mul(%x, %x) return %y }
@main(%x: i64[]) { %y = while(%x) condition=@always body=@next return %y }"""


@pytest.fixture
def model():
    nodes = [
        helper.make_node("Neg", ["x"], ["negated"]),
        helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0),
        helper.make_node("SplitToSequence", ["x"], ["rows"]),
    ]
    x, negated = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 2]) for name in ("x", "negated"))
    best = helper.make_tensor_value_info("best", TensorProto.INT64, ["batch"])
    rows = helper.make_tensor_sequence_value_info("rows", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "model", [x], [negated, best, rows])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"labels": "cat\ndög"})
    return model.SerializeToString()


def test_it_answers_as_onnx_runtime_does(model):
    def use(runtime):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()[:2]]
        runs = [session.run(names, {"x": [[1, 2], [4, 3]]})[:2] for names in (None, ["best", "negated"])]
        values = [(output.dtype, output.tolist()) for outputs in runs for output in outputs]
        return ports, session.get_outputs()[2].type, values, session.get_modelmeta().custom_metadata_map

    assert use(luffer.onnxruntime) == use(onnxruntime)
    assert luffer.InferenceSession is luffer.onnxruntime.InferenceSession


def test_bytes_of_another_format_are_refused_by_name(model):
    with pytest.raises(luffer.Error, match="not an ONNX model"):
        luffer.Session(FOR_EVER.encode())
    with pytest.raises(luffer.Error, match="expected a model"):
        luffer.Session(model, format="docx")


def test_a_run_ends_at_its_timeout():
    session = luffer.Session(FOR_EVER.encode(), "strict", format="hlo")
    with pytest.raises(luffer.Error, match="deadline"):
        session.run([np.int64(1)], timeout=0.05)


def test_a_background_compile_can_be_awaited_and_is_listed(model, tmp_path, monkeypatch):
    monkeypatch.delenv("LUFFER_NO_CACHE", raising=False)
    assert luffer.cache_entries(tmp_path) == []
    session = luffer.Session(model, "async", cache_dir=tmp_path, fetch=["negated"])
    session.run([np.ones((3, 2), np.float32)])
    session.wait_for_compiles()
    assert session.stats()["compiles"] == 1
    [entry] = luffer.cache_entries(tmp_path)
    assert "f32[3,2]" in entry["signature"]


def test_a_plugin_gives_an_op_its_kernel(tmp_path):
    # `.ci/python` copies both files here. In a checkout, they are where they belong.
    here, library = Path(__file__).resolve().parent, tmp_path / "ops.so"
    root = here.parent.parent
    source = here / "ops.c" if (here / "ops.c").exists() else root / "examples/plugin/ops.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-pthread", "-I", root / "device/include", source, "-o", library], check=True
    )

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Threshold", ["x"], ["y"], domain="example", limit=2.0)], "m", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("example", 1)])
    session = luffer.Session(model.SerializeToString(), plugins=[library])
    assert session.run([np.array([1, 2, 3], np.float32)])[0].tolist() == [0, 2, 3]


def test_a_plugin_that_cannot_be_loaded_is_named(model, tmp_path):
    with pytest.raises(luffer.Error, match=r"absent\.so"):
        luffer.Session(model, plugins=[tmp_path / "absent.so"])
