"""gradients.py PROGRAMS.py [--only NAME...]: Luffer's gradients of JAX programs, beside JAX's own.

Each program is exported without its gradient, and Luffer differentiates that. The values are compared with XLA's. The
time and the workspace are compared with those of JAX's gradient, run on Luffer. A training step that closes over a
`loss` stands for that loss. PROGRAMS.py has `PROGRAMS`, as for programs.py. Needs JAX and Luffer's wheel.
"""

import argparse
import inspect
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import luffer
import numpy as np


def objective(program: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Callable[..., Any], list[int]]:
    """A scalar function of the flat arguments, and the positions of those to differentiate for."""
    loss = inspect.getclosurevars(program).nonlocals.get("loss") if inspect.isfunction(program) else None
    leaves, tree = jax.tree.flatten(arguments)
    count = len(jax.tree.leaves(arguments[0])) if loss else len(leaves)

    def total(*flat: Any) -> Any:
        results = jax.tree.leaves((loss or program)(*jax.tree.unflatten(tree, flat)))
        return sum(jnp.sum(y if loss else jnp.sin(y)) for y in results if jnp.issubdtype(y.dtype, jnp.floating))

    return total, [at for at in range(count) if np.issubdtype(leaves[at].dtype, np.floating)]


def measure(function: Callable[..., Any], leaves: list[Any], **options: Any) -> tuple[list[Any], float, int]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.mlir")
        path.write_text(jax.jit(function, keep_unused=True).lower(*leaves).as_text())
        session = luffer.Session(path, "strict", **options)
    outputs, times = session.run(leaves), []
    for _ in range(30):
        start = time.perf_counter()
        session.run(leaves)
        times.append(1e3 * (time.perf_counter() - start))
    return outputs, statistics.median(times), session.explain(leaves)["parts"][0]["bytes"]["workspace"]


def compare(name: str, program: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    total, chosen = objective(program, arguments)
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(arguments)]
    if not chosen:
        return
    with_gradient = jax.value_and_grad(total, chosen)
    try:
        expected = jax.jit(with_gradient)(*leaves)[1]
    except (TypeError, ValueError) as error:
        print(f"{name:20} JAX has no gradient: {str(error)[:60]}")
        return
    _, their_time, their_bytes = measure(with_gradient, leaves)
    outputs, our_time, our_bytes = measure(total, leaves, gradient_of="arr_0", wrt=[f"arr_{at}" for at in chosen])
    errors = [np.abs(x - y).max() / max(np.abs(y).max(), 1e-30) for x, y in zip(outputs[1:], expected, strict=True)]
    print(
        f"{name:20} error {max(errors):.0e}  {our_time:8.2f} ms, {our_time / their_time:.2f}x JAX's"
        f"  workspace {our_bytes / 1e6:6.1f} MB, {our_bytes / max(their_bytes, 1):.2f}x"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    for name, (_, build) in runpy.run_path(options.programs)["PROGRAMS"].items():
        if not options.only or name in options.only:
            try:
                compare(name, *build(np.random.default_rng(0)))
            except luffer.Error as error:
                print(f"{name:20} refused: {error}")
