"""JAX programs for peers.py, in five groups. Their sizes are odd on purpose, and their layouts vary."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

Program = tuple[Callable[..., Any], tuple[Any, ...]]
Recipe = Callable[[Generator], Program]
PROGRAMS: dict[str, tuple[str, Recipe]] = {}


def group(name: str) -> Callable[[Recipe], Recipe]:
    return lambda recipe: PROGRAMS.setdefault(recipe.__name__, (name, recipe))[1]


def noise(rng: Generator, *shapes: tuple[int, ...], scale: float = 1.0) -> tuple[Any, ...]:
    return tuple(rng.normal(0, scale, shape).astype(np.float32) for shape in shapes)


def convolve(x: Array, w: Array, layout: str = "NHWC", stride: int = 1, **options: Any) -> Array:
    spatial = layout.replace("N", "").replace("C", "")
    numbers = (layout, spatial + "IO", layout)
    return lax.conv_general_dilated(x, w, (stride,) * len(spatial), "SAME", dimension_numbers=numbers, **options)


@group("fusion")
def column_softmax(rng: Generator) -> Program:
    return lambda x: jax.nn.softmax(x, axis=0), noise(rng, (997, 531))


@group("fusion")
def batch_norm(rng: Generator) -> Program:
    return lambda x, gain: jax.nn.standardize(x, axis=(0, 1, 2)) * gain, noise(rng, (16, 29, 29, 48), (48,))


@group("fusion")
def adam_update(rng: Generator) -> Program:
    def update(weights: Array, gradient: Array, mean: Array, spread: Array) -> tuple[Array, ...]:
        mean, spread = 0.9 * mean + 0.1 * gradient, 0.99 * abs(spread) + 0.01 * gradient**2
        return weights - 1e-3 * mean / (jnp.sqrt(spread) + 1e-8), mean, spread

    return update, noise(rng, *[(700_001,)] * 4)


@group("fusion")
def rotary_embedding(rng: Generator) -> Program:
    def rotate(x: Array, angle: Array) -> Array:
        even, odd, cos, sin = x[..., ::2], x[..., 1::2], jnp.cos(angle), jnp.sin(angle)
        return jnp.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)

    return rotate, noise(rng, (4, 8, 257, 64), (257, 32))


@group("fusion")
def dropout(rng: Generator) -> Program:
    def drop(x: Array, seed: Array) -> Array:
        return jnp.where(jax.random.bernoulli(jax.random.key(seed), 0.9, x.shape), x / 0.9, 0)

    return drop, (*noise(rng, (777, 1001)), np.uint32(1))


@group("dense")
def odd_product(rng: Generator) -> Program:
    return jnp.matmul, noise(rng, (517, 1031), (1031, 779))


@group("dense")
def small_products(rng: Generator) -> Program:
    return jnp.matmul, noise(rng, (500, 13, 27), (500, 27, 19))


@group("dense")
def matrix_vector(rng: Generator) -> Program:
    return jnp.matmul, noise(rng, (2049, 2047), (2047,))


@group("dense")
def byte_product(rng: Generator) -> Program:
    factors = tuple(rng.integers(-128, 128, shape, np.int8) for shape in [(256, 1024), (1024, 512)])
    return lambda x, y: jnp.matmul(x, y, preferred_element_type=jnp.int32), factors


@group("dense")
def causal_attention(rng: Generator) -> Program:
    return lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True), noise(rng, *[(611, 5, 64)] * 3)


@group("window")
def channels_first(rng: Generator) -> Program:
    def layers(x: Array, first: Array, second: Array) -> Array:
        return convolve(jax.nn.relu(convolve(x, first, "NCHW")), second, "NCHW", stride=2)

    return layers, noise(rng, (2, 37, 61, 59), (3, 3, 37, 50), (3, 3, 50, 70))


@group("window")
def dilated_audio(rng: Generator) -> Program:
    return lambda x, w: jnp.tanh(convolve(x, w, "NCW", rhs_dilation=(4,))), noise(
        rng, (2, 48, 4001), (5, 48, 48), scale=0.2
    )


@group("window")
def volume(rng: Generator) -> Program:
    return lambda x, w: convolve(x, w, "NDHWC"), noise(rng, (1, 17, 25, 25, 8), (3, 3, 3, 8, 16))


@group("window")
def pooling_gradient(rng: Generator) -> Program:
    def energy(x: Array) -> Array:
        return jnp.square(lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")).sum()

    return jax.grad(energy), noise(rng, (8, 55, 55, 32))


@group("window")
def filter_gradients(rng: Generator) -> Program:
    def loss(filters: tuple[Array, ...], x: Array) -> Array:
        x = jnp.tanh(convolve(jnp.tanh(convolve(x, filters[0])), filters[1], feature_group_count=64))
        return jnp.square(convolve(x, filters[2])).mean()

    filters = noise(rng, (3, 3, 64, 64), (3, 3, 1, 64), (1, 1, 64, 96), scale=0.05)
    return jax.grad(loss), (filters, *noise(rng, (8, 27, 27, 64)))


@group("loop")
def lorenz(rng: Generator) -> Program:
    def step(state: Array, _: None) -> tuple[Array, Array]:
        x, y, z = state
        return state + 1e-4 * jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]), state

    return lambda start: lax.scan(step, start, length=20_000)[1], noise(rng, (3,))


@group("loop")
def recurrent_gradient(rng: Generator) -> Program:
    def loss(w: Array, inputs: Array) -> Array:
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h), jnp.zeros((16, 96)), inputs)[1].var()

    return jax.grad(loss), noise(rng, (96, 96), (100, 16, 96), scale=0.1)


@group("loop")
def viterbi(rng: Generator) -> Program:
    def decode(moves: Array, seen: Array) -> Array:
        return lax.scan(lambda best, now: ((best[:, None] + moves).max(0) + now, None), seen[0], seen)[0]

    return decode, noise(rng, (23, 23), (3000, 23))


@group("loop")
def conjugate_gradients(rng: Generator) -> Program:
    def solve(a: Array, b: Array) -> Any:
        return jax.scipy.sparse.linalg.cg(a @ a.T / 200 + jnp.eye(200), b, maxiter=60, tol=0)[0]

    return solve, noise(rng, (200, 200), (200,))


@group("loop")
def game_of_life(rng: Generator) -> Program:
    def step(_: int, cells: Array) -> Array:
        block = sum(jnp.roll(cells, (down, right), (0, 1)) for down in (-1, 0, 1) for right in (-1, 0, 1))
        return jnp.where((block == 3) | (block == 4) & (cells == 1), 1, 0)

    return lambda cells: lax.fori_loop(0, 50, step, cells), (rng.integers(0, 2, (199, 301), np.int32),)


@group("index")
def sort_rows(rng: Generator) -> Program:
    return jnp.sort, noise(rng, (2000, 101))


@group("index")
def running_sums(rng: Generator) -> Program:
    return lambda x: jnp.cumsum(x, axis=1), noise(rng, (500, 2001))


@group("index")
def histogram(rng: Generator) -> Program:
    return lambda x: jnp.bincount(x, length=1000), (rng.integers(0, 1000, 1_000_000, np.int32),)


@group("index")
def embedding_bag(rng: Generator) -> Program:
    return lambda table, rows: table[rows].mean(1), (
        *noise(rng, (30_000, 100)),
        rng.integers(0, 30_000, (1000, 31), np.int32),
    )


@group("index")
def binary_search(rng: Generator) -> Program:
    keys, queries = noise(rng, (10_000,), (100_000,))
    return jnp.searchsorted, (np.sort(keys), queries)
