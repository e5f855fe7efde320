"""Trains a small Flax classifier with Optax: `JAX_PLATFORMS=luffer,cpu python train.py`."""

import time
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

STEPS = 300


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.gelu(nn.LayerNorm()(nn.Dense(64)(x)))
        return nn.Dense(3)(x)


def spirals(count: int) -> tuple[jax.Array, jax.Array]:
    """Points on three arms of a spiral, and the arm of each."""
    random = np.random.default_rng(0)
    arm, radius = random.integers(3, size=count), random.uniform(0.1, 1, count)
    angle = 2 * np.pi * arm / 3 + 5 * radius + random.normal(0, 0.3, count)
    return jnp.asarray(np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)), jnp.asarray(arm)


model, optimizer = Classifier(), optax.adam(3e-3)


@partial(jax.jit, donate_argnums=(0, 1))
def step(weights: Any, state: Any, points: jax.Array, arms: jax.Array) -> tuple[Any, Any, jax.Array]:
    def loss_of(weights: Any) -> jax.Array:
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(model.apply(weights, points), arms))

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(weights, updates), state, loss


def main() -> None:
    points, arms = spirals(512)
    weights = model.init(jax.random.key(0), points)
    state, times = optimizer.init(weights), []
    for _ in range(STEPS):
        start = time.perf_counter()
        weights, state, loss = jax.block_until_ready(step(weights, state, points, arms))
        times.append(1e3 * (time.perf_counter() - start))
    print(f"{jax.default_backend()}: loss {loss:.5f}; first step {times[0]:.0f} ms, then {np.median(times):.3f} ms")
    assert loss < 0.1


if __name__ == "__main__":
    main()
