"""devices.py: NumPyro's chains on two devices, and a sharded step beside the same one whole, in one process.

Needs `pip install numpyro`, and Luffer's wheel. Run it with JAX_PLATFORMS=luffer,cpu JAX_NUM_CPU_DEVICES=2.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro.distributions import Bernoulli, Normal
from numpyro.infer import MCMC, NUTS

RANDOM = np.random.default_rng(0)


def seconds(call: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count + 1):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def chains(method: str) -> float:
    x = RANDOM.standard_normal((2000, 20), np.float32)
    y = x.sum(1) + 3 * RANDOM.standard_normal(2000) > 0

    def model() -> None:
        numpyro.sample("y", Bernoulli(logits=x @ numpyro.sample("w", Normal().expand([20]))), obs=y)

    def sample() -> Any:
        mcmc = MCMC(
            NUTS(model), num_warmup=1000, num_samples=20_000, num_chains=2, chain_method=method, progress_bar=False
        )
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples()

    return seconds(sample, 1)


def step(is_sharded: bool) -> float:
    up, down, x = (RANDOM.standard_normal(shape, np.float32) for shape in [(256, 1024), (1024, 256), (4096, 256)])
    mesh = jax.sharding.Mesh(np.array(jax.devices() if is_sharded else jax.devices()[:1]), ("rows",))
    parts = [jax.NamedSharding(mesh, part) for part in (jax.P(), jax.P(), jax.P("rows"))]
    arguments = jax.device_put([up, down, x], parts)
    gradient = jax.jit(jax.grad(lambda up, down, x: ((jax.nn.gelu(x @ up) @ down - x) ** 2).sum(), (0, 1, 2)))
    return seconds(lambda: gradient(*arguments), 15)


if __name__ == "__main__":
    sequential, parallel = chains("sequential"), chains("parallel")
    print(f"chains: {sequential:.2f} s in turn, {parallel:.2f} s in parallel, {parallel / sequential:.2f}")
    whole, sharded = step(False), step(True)
    print(f"step: {1e3 * whole:.1f} ms whole, {1e3 * sharded:.1f} ms sharded, {sharded / whole:.2f}")
