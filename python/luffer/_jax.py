"""Registers the plugin with JAX, which finds this module by its entry point. No other uses JAX's private names."""

import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from luffer import _arrays, _native

PLATFORM = "luffer"
TESTED_VERSIONS = ((0, 10), (0, 12))

# Primitives that JAX lowers only for platforms that it knows, and whose rule for the CPU serves Luffer too.
AS_ON_CPU = {
    "checkify": ["check_p"],
    "debugging": ["debug_callback_p", "debug_print_p"],
    "lax.linalg": [
        "eig_p",
        "geqp3_p",
        "geqrf_p",
        "hessenberg_p",
        "householder_product_p",
        "lu_p",
        "ormqr_p",
        "schur_p",
        "svd_p",
        "tridiagonal_p",
        "tridiagonal_solve_p",
    ],
}


def private(module: str) -> Any:
    return importlib.import_module(f"jax._src.{module}")


def initialize() -> None:
    # Below the CPU's priority, so that only JAX_PLATFORMS or an explicit device chooses Luffer.
    private("xla_bridge").register_plugin(PLATFORM, priority=-1, library_path=_native.__file__)
    is_chosen = PLATFORM in (jax.config.values.get("jax_platforms") or "")
    oldest, newest = TESTED_VERSIONS
    if is_chosen and not oldest <= jax.__version_info__[:2] <= newest:
        warnings.warn(f"Luffer has not been tested with JAX {jax.__version__}", stacklevel=1)
    for step in (start_quietly, allow_donation, allow_callbacks, borrow_lowerings):
        try:
            step()
        except (AttributeError, ImportError, KeyError, TypeError) as error:
            what = step.__name__.replace("_", " ")
            warnings.warn(f"Luffer cannot {what} with JAX {jax.__version__}: {error!r}", stacklevel=1)


def start_quietly() -> None:
    """JAX starts every backend that it finds. That must not disturb a program that does not use this one."""
    registration = private("xla_bridge")._backend_factories[PLATFORM]
    registration.experimental, registration.fail_quietly = False, True


def allow_donation() -> None:
    private("interpreters.mlir")._platforms_with_donation.append(PLATFORM)


def borrow_lowerings() -> None:
    rules = private("interpreters.mlir")._platform_specific_lowerings
    for module, names in AS_ON_CPU.items():
        for name in names:
            primitive = getattr(private(module), name)
            rules[PLATFORM][primitive] = rules["cpu"][primitive]
    # Every algorithm that may be asked for finds the same eigenvalues, and the CPU's rule takes only its own.
    eigh = private("lax.linalg").eigh_p
    on_cpu = rules["cpu"][eigh]

    def any_algorithm(*arguments: Any, **options: Any) -> Any:
        return on_cpu.rule(*arguments, **options | {"algorithm": None})

    private("interpreters.mlir").register_lowering(eigh, any_algorithm, platform=PLATFORM)
    # The TPU's rule is a product and a sum, which Luffer fuses where it can. The default one insists on one rounding.
    if primitive := getattr(private("lax.lax"), "fmuladd_p", None):
        rules[PLATFORM][primitive] = rules["tpu"][primitive]


def allow_callbacks() -> None:
    original = private("callback").emit_python_callback

    def emit(ctx: Any, *arguments: Any, **options: Any) -> Any:
        is_ours = tuple(ctx.module_context.platforms) == (PLATFORM,)
        return (emit_callback if is_ours else original)(ctx, *arguments, **options)

    for module in (private("callback"), importlib.import_module("jax.interpreters.mlir")):
        vars(module)["emit_python_callback"] = emit


def emit_callback(
    ctx: Any,
    callback: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    **_: Any,
) -> tuple[list[Any], Any, Any]:
    """A custom call that names the function by its key. Effects stay in order by themselves, so no token is passed."""

    def call(arguments: list[Any]) -> list[Any]:
        results = map(np.asarray, callback(*map(_arrays.take, arguments)))
        return [_arrays.give(np.asarray(result, jax.dtypes.canonicalize_dtype(result.dtype))) for result in results]

    mlir, registered = private("interpreters.mlir"), _native.Callback(call)
    ctx.module_context.add_keepalive(registered)
    types = [mlir.ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in result_avals]
    instruction = mlir.hlo.CustomCallOp(
        types,
        operands,
        call_target_name=mlir.ir.StringAttr.get(registered.TARGET),
        backend_config=mlir.ir.StringAttr.get(registered.key),
        has_side_effect=mlir.ir.BoolAttr.get(has_side_effect),
    )
    return list(instruction.results), token, registered
