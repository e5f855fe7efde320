"""Recovers the rates of a predator and prey system from its path: `JAX_PLATFORMS=luffer,cpu python fit_ode.py`."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.ode import odeint

RATES = np.array([1.5, 1.0, 3.0, 1.0], np.float32)
TIMES = np.linspace(0, 3, 30, dtype=np.float32)


def path(rates: jax.Array) -> jax.Array:
    def slope(populations: jax.Array, _: jax.Array, rates: jax.Array) -> jax.Array:
        (prey, predators), (birth, predation, death, growth) = populations, rates
        return jnp.stack([prey * (birth - predation * predators), predators * (growth * prey - death)])

    return jnp.asarray(odeint(slope, jnp.ones(2), TIMES, rates, rtol=1e-6, atol=1e-6))


@jax.jit
def improve(rates: jax.Array, observed: jax.Array) -> jax.Array:
    """One damped step of Gauss and Newton's method."""

    def errors(rates: jax.Array) -> jax.Array:
        return jnp.log(path(rates) / observed).ravel()

    slopes = jax.jacrev(errors)(rates)
    step: jax.Array = jnp.linalg.solve(slopes.T @ slopes + 0.1 * jnp.eye(4), slopes.T @ errors(rates))
    return rates - step


def main() -> None:
    observed, rates, times = path(jnp.asarray(RATES)), jnp.array([1.2, 0.8, 2.5, 0.8]), []
    for _ in range(20):
        start = time.perf_counter()
        rates = improve(rates, observed).block_until_ready()
        times.append(1e3 * (time.perf_counter() - start))
    print(f"{jax.default_backend()}: rates {rates}; first step {times[0]:.0f} ms, then {np.median(times):.3f} ms")
    np.testing.assert_allclose(rates, RATES, atol=1e-2)


if __name__ == "__main__":
    main()
