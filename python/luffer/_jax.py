"""Registers the plugin with JAX, which finds this module by its entry point. No other uses JAX's private names."""

import atexit
import contextlib
import ctypes
import dataclasses
import importlib
import os
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from luffer import _arrays, _native

PLATFORM = "luffer"
TESTED_VERSIONS = ((0, 10), (0, 12))

# Primitives whose rule for the CPU calls the routines that Luffer has, and is better than their default one.
AS_ON_CPU = ["geqrf_p", "householder_product_p", "lu_p", "ormqr_p", "svd_p", "tridiagonal_solve_p"]

# The modules in which a rule for the CPU is at work for Luffer, by their `id`.
ON_OUR_BEHALF: set[int] = set()


def private(module: str) -> Any:
    return importlib.import_module(f"jax._src.{module}")


def initialize() -> None:
    # Below the CPU's priority, so that only JAX_PLATFORMS or an explicit device chooses Luffer.
    private("xla_bridge").register_plugin(PLATFORM, priority=-1, library_path=_native.__file__, options=client_options)
    oldest, newest = TESTED_VERSIONS
    if is_chosen() and not oldest <= jax.__version_info__[:2] <= newest:
        warnings.warn(f"Luffer has not been tested with JAX {jax.__version__}", stacklevel=1)
    for step in STEPS:
        try:
            step()
        except (AttributeError, ImportError, KeyError, TypeError) as error:
            what = step.__name__.replace("_", " ")
            warnings.warn(f"Luffer cannot {what} with JAX {jax.__version__}: {error!r}", stacklevel=1)


def is_chosen() -> bool:
    return PLATFORM in (jax.config.values.get("jax_platforms") or "")


def client_options() -> dict[str, int]:
    """Luffer has as many devices as JAX asks of the CPU, in either of its ways."""
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    count = jax.config.values.get("jax_num_cpu_devices", -1)
    return {"device_count": count if count > 0 else int(flags[-1]) if flags else 1, "is_chosen": int(is_chosen())}


def find_mpi() -> None:
    """The library must be the one whose launcher started this process."""
    mpich, open_mpi = ["libmpi.so.12", "libmpich.so.12"], ["libmpi.so.40"]
    names = open_mpi + mpich if "PMIX_RANK" in os.environ else mpich + open_mpi
    found = [path for name in names for path in (os.path.join(sys.prefix, "lib", name), name)]
    _native.find_mpi_among([chosen] if (chosen := os.environ.get("LUFFER_MPI_LIBRARY")) else found)
    atexit.register(_native.leave_job)


def start_quietly() -> None:
    """JAX starts every backend that it finds. That must not disturb a program that does not use this one."""
    registration = private("xla_bridge")._backend_factories[PLATFORM]
    registration.experimental, registration.fail_quietly = False, True


def allow_donation() -> None:
    private("interpreters.mlir")._platforms_with_donation.append(PLATFORM)


class Platform(str):
    """The name of Luffer's device, which also answers yes when a library asks whether it is a CPU.

    `!=` stays that of a string, since programs find this device by `platform != "cpu"`.
    """

    def __eq__(self, other: object) -> bool:
        return other in (PLATFORM, "cpu")

    __hash__ = str.__hash__


def pass_for_a_cpu() -> None:
    original, ours = vars(jax.Device)["platform"].__get__, Platform(PLATFORM)
    setattr(jax.Device, "platform", property(lambda self: ours if (name := original(self)) == PLATFORM else name))  # noqa: B010


def export_through_numpy() -> None:
    """jaxlib exports only its own clients' arrays through DLPack, and NumPy's view of ours is the same memory."""
    array = private("array").ArrayImpl
    export, device = array.__dlpack__, array.__dlpack_device__

    def export_any(self: Any, **options: Any) -> Any:
        if self.platform() != PLATFORM:
            return export(self, **options)
        # Before version 1, nothing can mark the memory as read-only.
        if (options.get("max_version") or (0, 0)) < (1, 0) and options.get("copy") is None:
            options["copy"] = True
        view: Any = np.asarray(self)
        return view.__dlpack__(**options)

    array.__dlpack__ = export_any
    array.__dlpack_device__ = lambda self: (1, 0) if self.platform() == PLATFORM else device(self)


class Rules(dict[Any, Any]):
    """Luffer's lowering rules. A primitive that has neither one nor a default, whoever defines it, takes the CPU's."""

    def __contains__(self, primitive: object) -> bool:
        mlir = private("interpreters.mlir")
        is_borrowed = primitive not in mlir._lowerings and primitive in mlir._platform_specific_lowerings["cpu"]
        return is_borrowed or super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if self.__contains__(primitive) else default

    def __missing__(self, primitive: Any) -> Any:
        entry = private("interpreters.mlir")._platform_specific_lowerings["cpu"][primitive]

        def as_on_cpu(ctx: Any, *arguments: Any, **options: Any) -> Any:
            module = ctx.module_context
            if tuple(module.platforms) == (PLATFORM,):
                ctx.module_context = module.replace(platforms=("cpu",))
                ON_OUR_BEHALF.add(id(module.module))
            try:
                return entry.rule(ctx, *arguments, **options)
            finally:
                ctx.module_context = module
                ON_OUR_BEHALF.discard(id(module.module))

        return dataclasses.replace(entry, rule=as_on_cpu)


def adapt(primitive: Any, option: str, change: Callable[[Any], Any]) -> None:
    """Lowers a primitive by its default rule, with one of its options changed."""
    mlir = private("interpreters.mlir")
    default = mlir._lowerings[primitive]

    def rule(*arguments: Any, **options: Any) -> Any:
        changed = {option: change(options[option])} if options.get(option) else {}
        return default.rule(*arguments, **options | changed)

    mlir._platform_specific_lowerings[PLATFORM][primitive] = dataclasses.replace(default, rule=rule)


def take_cpu_branches() -> None:
    def with_ours(branches: Sequence[Sequence[str] | None]) -> Any:
        is_named = any(PLATFORM in (names or ()) for names in branches)
        return tuple((*names, PLATFORM) if names and "cpu" in names and not is_named else names for names in branches)

    conditionals = private("lax.control_flow.conditionals")
    adapt(conditionals.platform_index_p, "platforms", with_ours)
    adapt(conditionals.cond_p, "branches_platforms", with_ours)


def call_exports_for_the_cpu() -> None:
    def as_ours(exported: Any) -> Any:
        platforms = tuple(PLATFORM if name == "cpu" else name for name in exported.platforms)
        return exported if PLATFORM in exported.platforms else dataclasses.replace(exported, platforms=platforms)

    adapt(private("export._export").call_exported_p, "exported", as_ours)


def call_foreign_handlers() -> None:
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    registered = private("lib").xla_client.custom_call_targets

    def find(name: str) -> list[int] | None:
        handlers = registered("cpu").get(name)
        # XLA's own reach into its runtime.
        if not isinstance(handlers, dict) or name.lstrip("_").startswith("xla_"):
            return None
        stages = (handlers.get(stage) for stage in ("instantiate", "prepare", "initialize", "execute"))
        return [address(capsule, None) if capsule else 0 for capsule in stages]

    _native.find_handlers_with(find)


def borrow_lowerings() -> None:
    rules = private("interpreters.mlir")._platform_specific_lowerings
    rules[PLATFORM] = Rules(rules[PLATFORM])
    for name in AS_ON_CPU:
        primitive = getattr(private("lax.linalg"), name)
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
        module = ctx.module_context
        is_ours = tuple(module.platforms) == (PLATFORM,) or id(module.module) in ON_OUR_BEHALF
        return (emit_callback if is_ours else original)(ctx, *arguments, **options)

    for module in (private("callback"), importlib.import_module("jax.interpreters.mlir")):
        vars(module)["emit_python_callback"] = emit


def allow_buffer_callbacks() -> None:
    module = private("buffer_callback")
    context = types.SimpleNamespace(stage=module.ExecutionStage.EXECUTE)

    def rule(ctx: Any, *operands: Any, callback: Any, in_tree: Any, out_tree: Any, **options: Any) -> Any:
        def call(*arguments: Any) -> list[Any]:
            inputs, outputs = list(arguments), [np.zeros(aval.shape, aval.dtype) for aval in ctx.avals_out]
            for operand, result in options["input_output_aliases"]:
                inputs[operand] = outputs[result] = np.array(inputs[operand])
            positional, named = in_tree.unflatten(inputs)
            if callback(context, out_tree.unflatten(outputs), *positional, **named) is not None:
                raise ValueError("buffer_callback callback must not return any values.")
            return outputs

        avals = ctx.avals_in, ctx.avals_out
        return emit_callback(ctx, call, None, operands, *avals, has_side_effect=options["has_side_effect"])[0]

    private("interpreters.mlir").register_lowering(module.buffer_callback_p, rule, platform=PLATFORM)


@contextlib.contextmanager
def without_mesh() -> Iterator[None]:
    """As `jax.set_mesh(None)`, which is refused while anything is traced."""
    meshes, setting = private("mesh"), private("config").device_context
    outer = setting.swap_local(meshes.empty_concrete_mesh)
    try:
        with meshes.use_abstract_mesh(meshes.empty_abstract_mesh):
            yield
    finally:
        setting.set_local(outer)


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
        # It runs on the caller's thread, whose mesh is of Luffer's devices, and its arguments are on XLA's CPU.
        with without_mesh():
            results = list(map(np.asarray, callback(*map(_arrays.take, arguments))))
        return [_arrays.give(np.asarray(result, jax.dtypes.canonicalize_dtype(result.dtype))) for result in results]

    mlir, registered = private("interpreters.mlir"), _native.Callback(call)
    ctx.module_context.add_keepalive(registered)
    results = [mlir.ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in result_avals]
    instruction = mlir.hlo.CustomCallOp(
        results,
        operands,
        call_target_name=mlir.ir.StringAttr.get(registered.TARGET),
        backend_config=mlir.ir.StringAttr.get(registered.key),
        has_side_effect=mlir.ir.BoolAttr.get(has_side_effect),
    )
    return list(instruction.results), token, registered


STEPS = (
    start_quietly,
    find_mpi,
    allow_donation,
    allow_callbacks,
    borrow_lowerings,
    pass_for_a_cpu,
    export_through_numpy,
    take_cpu_branches,
    call_exports_for_the_cpu,
    allow_buffer_callbacks,
    call_foreign_handlers,
)
