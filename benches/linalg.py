"""Factorisations, for `peers.py xla --programs benches/linalg.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.numpy import linalg
from numpy.random import Generator

jax.config.update("jax_enable_x64", True)

# Signs of eigenvectors and singular vectors are free, so only their magnitudes can be compared.
ROUTINES: dict[str, Callable[[jax.Array], Any]] = {
    "cholesky": linalg.cholesky,
    "solve": lambda a: linalg.solve(a, a[:, :64] + 1),
    "eigh": lambda a: abs(linalg.eigh(a)[1]).sum(),
    "svd": lambda a: sum(abs(part).sum() for part in linalg.svd(a)),
}


def recipe(routine: Callable[[jax.Array], Any], order: int, dtype: str, rng: Generator) -> Any:
    factor = rng.standard_normal((order, order))
    return routine, ((factor @ factor.T / order + np.eye(order)).astype(dtype),)


PROGRAMS = {
    f"{name}_{dtype}_{order}": ("linalg", partial(recipe, routine, order, dtype))
    for order, dtype in [(500, "float32"), (2000, "float64")]
    for name, routine in ROUTINES.items()
}
