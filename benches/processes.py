"""processes.py: sharded JAX programs, over the processes of a job on this machine. Each is held to one core.

    JAX_PLATFORMS=luffer,cpu mpiexec -n 2 python benches/processes.py

With `-n 1` it gives the times to compare with, and with JAX_PLATFORMS=cpu XLA's, over Gloo. Needs `pip install '.[mpi]'`.
"""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, P, lax

ADDRESS = "127.0.0.1:23411"


def gradient(up: Array, down: Array, x: Array) -> Any:
    return jax.grad(lambda up, down: ((jax.nn.gelu(x @ up) @ down - x) ** 2).mean(), (0, 1))(up, down)


def diffuse(field: Array) -> Any:
    """Twenty steps on a torus. Each process has a band of rows, and gets a row from either neighbour."""
    count = jax.device_count()

    def step(_: int, band: Array) -> Array:
        above = lax.ppermute(band[-1:], "x", [(rank, (rank + 1) % count) for rank in range(count)])
        below = lax.ppermute(band[:1], "x", [(rank, (rank - 1) % count) for rank in range(count)])
        rows = jnp.concatenate([above, band, below])
        return (rows[:-2] + rows[2:] + jnp.roll(band, 1, 1) + jnp.roll(band, -1, 1)) / 4

    return jax.shard_map(lambda band: lax.fori_loop(0, 20, step, band), out_specs=P("x"), in_specs=P("x"))(field)


def milliseconds(program: Callable[..., Any], shapes: list[tuple[int, int]], parts: list[P]) -> float:
    random = np.random.default_rng(0)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    arrays = [random.standard_normal(shape, np.float32) / 16 for shape in shapes]
    arguments = jax.device_put(arrays, [jax.NamedSharding(mesh, part) for part in parts])
    compiled, times = jax.jit(program), []
    with jax.set_mesh(mesh):
        for _ in range(21):
            start = time.perf_counter()
            jax.block_until_ready(compiled(*arguments))
            times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def main() -> None:
    rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    if size > 1:
        jax.distributed.initialize(
            ADDRESS, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=ADDRESS
        )
    layer = [(512, 2048), (2048, 512), (1024, 512)]
    for name, time_ in [
        ("A data-parallel step", milliseconds(gradient, layer, [P(), P(), P("x")])),
        ("A tensor-parallel step", milliseconds(gradient, layer, [P(None, "x"), P("x"), P()])),
        ("A stencil that exchanges its halos", milliseconds(diffuse, [(2048, 2048)], [P("x")])),
    ]:
        if rank == 0:
            print(f"{name}: {time_:.0f} ms")


if __name__ == "__main__":
    main()
