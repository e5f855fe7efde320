"""Sizes that vary, state, donation, and a choice of outputs."""

import copy
from concurrent.futures import ThreadPoolExecutor

import luffer
import numpy as np
import pytest
from onnx import TensorProto, helper, save

TIES = {"present.*": "past.*"}


def write(path, nodes, inputs, outputs):
    def ports(shapes):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    graph = helper.make_graph(nodes, "model", ports(inputs), ports(outputs))
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.fixture
def history(tmp_path):
    """Appends `x` to its rows, and gives their greatest elements."""
    nodes = [
        helper.make_node("Concat", ["past.rows", "x"], ["present.rows"], axis=0),
        helper.make_node("ReduceMax", ["present.rows"], ["most"], axes=[0], keepdims=0),
    ]
    inputs, outputs = {"x": ["new", 3], "past.rows": ["past", 3]}, {"most": [3], "present.rows": ["all", 3]}
    return write(tmp_path / "history.onnx", nodes, inputs, outputs)


def row(value):
    return {"x": np.full((1, 3), value, np.float32)}


def test_declared_sizes_compile_once(history):
    session = luffer.Session(history, "strict", dynamic={"past": 100})
    for past in (2, 50, 100):
        rows = np.arange(3 * past, dtype=np.float32).reshape(past, 3)
        np.testing.assert_array_equal(session.run(row(0) | {"past.rows": rows})["most"], rows[-1])
    assert session.stats()["compiles"] == 1
    with pytest.raises(luffer.Error, match="no input or open dimension is named 'batch'"):
        luffer.Session(history, dynamic=["batch"])


def test_states_are_copied_set_and_reset(history):
    state = luffer.Session(history).state(TIES)
    assert ([port.name for port in state.inputs + state.outputs], state["past.rows"]) == (["x", "most"], None)
    first = row(1)
    state.run(first)
    first["x"][:] = 99
    for value in range(2, 10):
        state.run(row(value))
    other = copy.deepcopy(state)
    assert (other.run(row(50))["most"][0], state.run(row(0))["most"][0]) == (50, 9)
    np.testing.assert_array_equal(state["past.rows"][:, 0], [*range(1, 10), 0])
    state["past.rows"] = row(7)["x"]
    assert state.run(row(0))["most"][0] == 7
    state.reset()
    assert state.run(row(-1))["most"][0] == -1


def test_many_states_run_from_many_threads(history):
    session = luffer.Session(history, "strict")

    def count_from(start):
        state = session.state(TIES)
        for value in range(start, start + 40):
            assert state.run(row(value))["most"][0] == value
        return state["past.rows"][:, 0].tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(count_from, range(64))) == [list(range(start, start + 40)) for start in range(64)]


def test_each_run_chooses_its_outputs(history):
    session, inputs = luffer.Session(history), row(2) | {"past.rows": row(1)["x"]}
    assert session.run(inputs, ["most"]).keys() == {"most"}
    assert [output.shape for output in session.run([*inputs.values()], ["present.rows", "most"])] == [(2, 3), (3,)]
    with pytest.raises(luffer.Error, match="no tensor is named 'least'"):
        session.run(inputs, ["least"])


def test_only_a_writable_array_of_its_own_is_overwritten(tmp_path):
    path = write(tmp_path / "add.onnx", [helper.make_node("Add", ["a", "b"], ["c"])], {"a": [4], "b": [4]}, {"c": [4]})
    session = luffer.Session(path, "strict", donate=["a"])
    a, b, frozen = (np.ones(4, np.float32) for _ in range(3))
    frozen.flags.writeable = False
    for inputs, is_shared in (([frozen, b], False), ([b, b], False), ([a, b], True)):
        (c,) = session.run(inputs)
        assert (c.tolist(), np.shares_memory(c, inputs[0])) == ([2] * 4, is_shared)


ASSIGNING = """
node { name: "x" op: "Placeholder" FLOAT PAIR }
node { name: "v" op: "VarHandleOp" FLOAT PAIR }
node { name: "assign" op: "AssignVariableOp" input: "v" input: "x" FLOAT }
node { name: "read" op: "ReadVariableOp" input: "v" input: "^assign" FLOAT }"""


@pytest.mark.parametrize("mode", ["off", "strict"])
def test_a_variable_does_not_change_with_the_array_that_it_was_given(mode):
    text = ASSIGNING.replace("FLOAT", 'attr { key: "dtype" value { type: DT_FLOAT } }')
    text = text.replace("PAIR", 'attr { key: "shape" value { shape { dim { size: 2 } } } }')
    session = luffer.Session(text.encode(), mode, format="pbtxt")
    for runner in (session, session.state({})):
        x = np.ones(2, np.float32)
        runner.run([x])
        x[:] = 5
        assert session.variables()["v"].tolist() == [1, 1]
