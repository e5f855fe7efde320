#!/usr/bin/env python3
"""Looks for cliffs: runs families of JAX idioms at size n and 10 n, on XLA and on the installed plugin.

growth.py [NAME…]

Each family's job is linear in n, or n log n. One whose time grows over 30 times, or that has under half of XLA's speed,
is flagged, and the exit status is then 1.
"""

import os
import sys
import time
from collections.abc import Callable
from math import prod
from typing import Any

os.environ["JAX_PLATFORMS"] = "luffer,cpu"

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import grad, lax, vmap

MOST_GROWTH, LEAST_RATIO = 30, 0.5
# Below this many seconds, a call's time is mostly JAX's dispatch.
NOISE = 100e-6

# Takes n rows of 16 floats, and n positions among them.
Idiom = Callable[[Any, Any], Any]


def loop(step: Callable[..., Any]) -> Idiom:
    """`step(state, row, position)` for each row."""
    return lambda x, at: lax.fori_loop(0, len(x), lambda i, state: step(state, i, at[i]), x)


def scanned(step: Callable[..., Any]) -> Idiom:
    return lambda x, at: lax.scan(lambda state, ij: (step(state, *ij), None), x, (jnp.arange(len(x)), at))[0]


def gradient(idiom: Idiom) -> Idiom:
    return grad(lambda x, at: jnp.tanh(idiom(x, at)).sum())


def batched(idiom: Idiom) -> Idiom:
    return lambda x, at: vmap(idiom)(jnp.stack([x, -x]), jnp.stack([at, at[::-1]]))


def window(x: Any, init: float, op: Any, size: int) -> Any:
    return lax.reduce_window(x, init, op, (size, 1), (1, 1), "SAME")


def write_row(x: Any, i: Any, j: Any) -> Any:
    return x.at[i].set(jnp.tanh(x[j]))


def maybe_write(x: Any, i: Any, j: Any) -> Any:
    return lax.cond(x[j, 0] > 0, lambda: write_row(x, i, j), lambda: x)


def one_of_three(x: Any, i: Any, j: Any) -> Any:
    return lax.switch(j % 3, [lambda: x, lambda: x.at[i].add(1), lambda: x.at[j].set(0).at[i].mul(2)])


def fill_until(x: Any, at: Any) -> Any:
    def step(state: Any) -> Any:
        return state[0] + 1, write_row(state[1], state[0], at[state[0]])

    return lax.while_loop(lambda state: state[0] < len(x) - at[0] % 7, step, (0, x))[1]


def inner_loop(x: Any, i: Any, j: Any) -> Any:
    return lax.fori_loop(0, 1 + j % 3, lambda k, x: x.at[i, k].add(x[j, k]), x)


def look_up(x: Any, at: Any) -> Any:
    return lax.scan(lambda h, j: (jnp.tanh(h + x[j] * x[j // 2]), None), x[0], at)[0]


def recurrence(x: Any, _: Any) -> Any:
    return lax.scan(lambda h, row: (jnp.tanh(h + row),) * 2, x[0], x)[1]


def linear_recurrence(x: Any, _: Any) -> Any:
    return lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (jnp.tanh(x), x))[1]


def small_systems(x: Any) -> Any:
    matrices = x.reshape(-1, 4, 4)
    return matrices @ matrices.mT + jnp.eye(4)


def image(x: Any) -> Any:
    return x.reshape(-1, 160)


FAMILIES: dict[str, Idiom] = {
    # Indexing
    "take": lambda x, at: x[at],
    "take_gradient": gradient(lambda x, at: x[at] * x[at[::-1]]),
    "take_along_axis": lambda x, at: jnp.take_along_axis(x, at[:, None] % 16, 1),
    "set_rows_gradient": gradient(lambda x, at: x.at[jnp.arange(0, len(x), 2)].set(x[at[::2]])),
    "segment_sum": lambda x, at: jax.ops.segment_sum(x, jnp.sort(at) // 8, len(x) // 8 + 1),
    "segment_max_gradient": gradient(lambda x, at: jax.ops.segment_max(x, jnp.arange(len(x)) // 8, len(x) // 8)),
    "bincount": lambda x, at: jnp.bincount(at, x[:, 0], length=len(x)),
    "nonzero": lambda x, at: jnp.nonzero(x > 0, size=x.size),
    "unique": lambda x, at: jnp.unique(at, size=len(at), return_inverse=True),
    "repeat": lambda x, at: jnp.repeat(x, at % 3, axis=0, total_repeat_length=len(x)),
    "searchsorted": lambda x, at: jnp.searchsorted(jnp.cumsum(at % 5), at),
    "interp_gradient": gradient(lambda x, at: jnp.interp(at * 0.9, jnp.arange(len(x)) * 1.0, x[:, 0])),
    "roll": lambda x, at: jnp.roll(x, at[0], 0),
    "windows_vmap_gradient": gradient(lambda x, at: vmap(lambda j: lax.dynamic_slice_in_dim(x, j, 3))(at)),
    # Control flow
    "write_rows": loop(write_row),
    "write_rows_vmap": batched(loop(write_row)),
    "write_rows_gradient": gradient(scanned(write_row)),
    "write_columns": lambda x, at: lax.fori_loop(0, len(x), lambda i, y: y.at[:, i].set(y[:, at[i]] / 2), x.T),
    "swap_rows": loop(lambda x, i, j: x.at[i].set(x[j]).at[j].set(x[i])),
    "cond_write": loop(maybe_write),
    "cond_write_vmap": batched(loop(maybe_write)),
    "cond_write_gradient": gradient(scanned(maybe_write)),
    "switch_write": loop(one_of_three),
    "switch_write_vmap": batched(loop(one_of_three)),
    "where_two_writes": loop(lambda x, i, j: jnp.where(j % 2, x.at[i].add(1).at[j].mul(0.5), x)),
    "while_vmap": batched(fill_until),
    "nested_loops": loop(inner_loop),
    "flat_view_write": loop(lambda x, i, j: x.ravel().at[j].add(x[i, 0]).reshape(x.shape)),
    "lookup_gradient": gradient(look_up),
    "lookup_gradient_vmap": batched(gradient(look_up)),
    "recurrence_gradient": gradient(recurrence),
    "map_gradient": gradient(lambda x, at: lax.map(lambda j: jnp.sin(x[j]), at)),
    # Scans and windows
    "cumsum_gradient": gradient(lambda x, at: jnp.cumsum(x, 0)),
    "cummax": lambda x, at: lax.cummax(x, 0, reverse=True),
    "cumlogsumexp_gradient": gradient(lambda x, at: lax.cumlogsumexp(x, 0)),
    "complex_cumprod": lambda x, at: jnp.cumprod(jnp.exp(1j * x), 0),
    "associative_scan": linear_recurrence,
    "growing_mean": lambda x, at: window(x[:, :1], 0.0, lax.add, len(x) // 10),
    "growing_mean_gradient": gradient(lambda x, at: window(x[:, :1], 0.0, lax.add, len(x) // 10)),
    "growing_minimum": lambda x, at: window(x[:, :1], jnp.inf, lax.min, len(x) // 10),
    "max_pool_gradient": gradient(lambda x, at: window(x, -jnp.inf, lax.max, 9)),
    # jax.nn, jax.scipy and sorting
    "softmax_gradient": gradient(lambda x, at: jax.nn.log_softmax(x, 0)),
    "logsumexp": lambda x, at: jsp.special.logsumexp(x, b=jnp.abs(x)),
    "gamma_logpdf": lambda x, at: jsp.stats.gamma.logpdf(jnp.abs(x), 1 + x * x),
    "median_gradient": gradient(lambda x, at: jnp.median(x, 0)),
    "top_k": lambda x, at: lax.top_k(x.T, len(x) // 10),
    "histogram": lambda x, at: jnp.histogram(x, 50)[0],
    "permutation": lambda x, at: jax.random.permutation(jax.random.key(at[0]), x),
    # Batches of small matrices
    "small_solves": lambda x, at: jnp.linalg.solve(small_systems(x), x[:, :4, None]),
    "small_cholesky_gradient": gradient(lambda x, at: jnp.linalg.cholesky(small_systems(x))),
    "small_eigh": lambda x, at: jnp.linalg.eigvalsh(small_systems(x)),
    # Images and signals
    "nearest_resize": lambda x, at: jax.image.resize(image(x), (len(x) // 5, 320), "nearest"),
    "map_coordinates": lambda x, at: jsp.ndimage.map_coordinates(image(x), [x * 9 + 20, x[::-1] * 9 + 80], 1),
    "convolve2d": lambda x, at: jsp.signal.convolve2d(image(x), x[:5, :5], "same"),
    "fir_gradient": gradient(lambda x, at: jnp.convolve(x.ravel(), x[:2].ravel())),
    "fftconvolve": lambda x, at: jsp.signal.fftconvolve(x[:, 0], x[:, 1]),
    "stft": lambda x, at: jsp.signal.stft(x.ravel())[2],
    "column_fft": lambda x, at: jnp.fft.fft(x, axis=0),
}


def measure(idiom: Idiom, n: int, platform: str) -> tuple[float, list[Any]]:
    """The least time of the calls in a fifth of a second, and the results."""
    rng = np.random.default_rng(0)
    arguments = rng.standard_normal((n, 16), np.float32), rng.integers(0, n, n, np.int32)
    function, arguments = jax.jit(idiom), jax.device_put(arguments, jax.devices(platform)[0])
    results, times = jax.tree.leaves(jax.device_get(function(*arguments))), list[float]()
    while sum(times) < 0.2:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return min(times), results


def main(names: list[str]) -> int:
    print("| Family | XLA, ms | Growth | Luffer, ms | Growth | Ratio | |\n|---|--:|--:|--:|--:|--:|---|")
    ratios, flagged = [], 0
    for name in names:
        (peer_small, expected), (own_small, found), (peer, _), (own, _) = (
            measure(FAMILIES[name], n, platform) for n in (800, 8000) for platform in ("cpu", "luffer")
        )
        agrees = all(np.allclose(x, y, 2e-3, 2e-3, equal_nan=True) for x, y in zip(found, expected, strict=True))
        faults = {
            "wrong": not agrees,
            "grows": own > MOST_GROWTH * max(own_small, NOISE),
            "slow": peer < LEAST_RATIO * own and own > NOISE,
        }
        flags = ", ".join(fault for fault, holds in faults.items() if holds)
        ratios.append(peer / own)
        flagged += bool(flags)
        sides = f"{1e3 * peer:.2f} | {peer / peer_small:.0f} | {1e3 * own:.2f} | {own / own_small:.0f}"
        print(f"| `{name}` | {sides} | {peer / own:.2f} | {flags} |", flush=True)
    print(f"\nGeometric mean {prod(ratios) ** (1 / len(ratios)):.2f}; {flagged} of {len(names)} flagged")
    return int(flagged > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(FAMILIES)))
