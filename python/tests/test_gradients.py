"""Gradients beside JAX's, and training."""

import jax
import jax.numpy as jnp
import luffer
import numpy as np
import pytest
from jax import lax
from onnx import TensorProto, helper, numpy_helper, save

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((6, 6)).astype(np.float32)


def recurrence(x):
    return lax.scan(lambda state, row: (jnp.tanh(state @ x + row),) * 2, x[0], x)[1]


FUNCTIONS = {
    "scan": recurrence,
    "nested loops": lambda x: lax.fori_loop(0, 3, lambda _, y: recurrence(y), x),
    "cond": lambda x: lax.cond(x[0, 0] > 0, jnp.exp, jnp.cos, x),
    "tied maxima": lambda x: jnp.round(x).max(0) * lax.cummax(jnp.abs(x), 1) + (x - x + 1).max(),
    "cumlogsumexp": lambda x: lax.cumlogsumexp(x, 1, reverse=True),
    "product": lambda x: x.prod(1) + jnp.cumprod(x, 0),
    "sort": lambda x: jnp.sort(x, 0)[1:4] * lax.top_k(x, 3)[0].T,
    "set": lambda x: x.at[np.array([4, 1, 9])].set(x[:3] ** 2),
    "fft": lambda x: jnp.fft.irfft(jnp.fft.rfft(x) ** 2, 5) + jnp.abs(jnp.fft.fft2(x))[:, :5],
    "special": lambda x: jax.scipy.special.gammaln(x * x + 1) + jnp.arcsinh(x) + jax.scipy.special.erfc(x),
    "pool": lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_those_of_jax(name, tmp_path):
    def total(x):
        return jnp.sin(FUNCTIONS[name](x)).sum()

    with jax.default_device(jax.devices("cpu")[0]):
        (tmp_path / "f.mlir").write_text(jax.jit(total).lower(X).as_text())
        expected = jax.grad(total)(X)
    session = luffer.Session(tmp_path / "f.mlir", "strict", gradient_of="arr_0", wrt=["arr_0"])
    np.testing.assert_allclose(session.run({"arr_0": X})["grad:arr_0"], expected, rtol=2e-3, atol=2e-4)


@pytest.fixture
def layers(tmp_path):
    weights = [numpy_helper.from_array(X, name) for name in ("frozen", "head.weight")]
    nodes = [
        helper.make_node("MatMul", ["x", "frozen"], ["h"]),
        helper.make_node("MatMul", ["h", "head.weight"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 6]) for name in "xy")
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "layers.onnx")
    return tmp_path / "layers.onnx"


def test_a_step_updates_only_the_chosen_weights_and_a_checkpoint_serves(layers, tmp_path):
    options = {"gradient_of": "y", "wrt": ["head.*"], "loss": "product"}
    inputs = {"x": X[:2], "target": X[2:4]}
    gradient = luffer.Session(layers, **options).run(inputs)["grad:head.weight"]
    np.testing.assert_allclose(gradient, (X[:2] @ X).T @ X[2:4], rtol=1e-4, atol=1e-5)

    trainer = luffer.Session(layers, **options, optimizer="sgd", learning_rate=9.0)
    trainer.assign("train:rate", np.float32(0.5))
    assert trainer.run(inputs)["train:step"] == 1
    assert trainer.variables().keys() == {"head.weight", "train:rate", "train:count"}
    trainer.save(tmp_path / "tuned.safetensors")
    tuned = luffer.Session(layers, variables=["head.*"])
    tuned.load(tmp_path / "tuned.safetensors")
    np.testing.assert_allclose(tuned.run([X])[0], X @ X @ (X - 0.5 * gradient), rtol=1e-4, atol=1e-4)


def test_the_first_step_of_adam_has_the_size_of_its_rate(layers):
    trainer = luffer.Session(layers, gradient_of="y", wrt=["head.weight"], optimizer="adam", learning_rate=0.25)
    trainer.run([X])
    np.testing.assert_allclose(np.abs(trainer.variables()["head.weight"] - X), 0.25, rtol=1e-4)
