"""What earlier releases stored."""

from pathlib import Path

import jax
import numpy as np


def test_a_serialised_executable_of_the_first_release_runs() -> None:
    # Of `jnp.cumsum(x @ x, 1)`, as `jax.experimental.serialize_executable` and JAX's own cache hold it.
    stored = (Path(__file__).parent / "data/release-1.executable").read_bytes()
    device = jax.devices()[0]
    executable = device.client.deserialize_executable(stored, executable_devices=[device], compile_options=None)
    (result,) = executable.execute([jax.device_put(np.float32([[1, 2], [3, 4]]))])
    np.testing.assert_array_equal(result, [[7, 17], [15, 37]])
