"""What JAX and its libraries expect of a CPU."""

import ctypes
import gzip
import subprocess
import sys
from pathlib import Path

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import buffer_callback, sparse
from jax.interpreters import mlir
from test_jax import RANDOM, SQUARE, assert_as_on_xla, python


def test_the_device_says_that_it_is_a_cpu_and_keeps_its_name():
    device = jax.devices()[0]
    assert device.platform == "cpu" and device.platform == "luffer" and device.platform != "gpu"
    assert (str(device.platform), jax.default_backend()) == ("luffer", "luffer")
    assert jax.devices("cpu")[0].platform != "luffer" and device.platform != "cpu"


def test_the_branch_for_cpus_is_taken_unless_there_is_one_for_luffer():
    def choose(**branches):
        return jax.jit(lambda x: lax.platform_dependent(x, default=lambda x: x, **branches))(1)

    assert choose(cpu=lambda x: x + 1, tpu=lambda x: x + 2) == 2
    assert choose(cpu=lambda x: x + 1, luffer=lambda x: x + 3) == 4
    assert choose(tpu=lambda x: x + 2) == 1


@pytest.mark.parametrize("platforms", [["cpu"], ["tpu", "cpu"]])
def test_a_function_exported_for_cpus_is_called(platforms):
    exported = jax.export.export(jax.jit(lambda a: jnp.linalg.cholesky(a @ a.T)), platforms=platforms)(SQUARE)
    assert_as_on_xla(exported.call, SQUARE)


def test_a_primitive_with_only_a_rule_for_cpus_is_lowered_by_it():
    def rule(ctx, x):
        assert tuple(ctx.module_context.platforms) == ("cpu",)
        return mlir.lower_fun(lambda x: 2 * x, multiple_results=False)(ctx, x)

    double = jax.extend.core.Primitive("double")
    double.def_abstract_eval(lambda x: x)
    mlir.register_lowering(double, rule, platform="cpu")
    assert_as_on_xla(double.bind, SQUARE)
    matrix = sparse.BCSR.fromdense(SQUARE)
    assert_as_on_xla(sparse.linalg.spsolve, matrix.data, matrix.indices, matrix.indptr, SQUARE[0])


def test_a_buffer_callback_writes_its_results():
    def fill(_context, out, x, *, step):
        np.asarray(out)[...] += np.asarray(x) + np.asarray(step)

    call = buffer_callback.buffer_callback(fill, SQUARE, input_output_aliases={0: 0})
    assert_as_on_xla(lambda x: call(x + 1, step=x[0, 0]), SQUARE)


def test_arrays_keep_their_kind_of_memory():
    on_host = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
    x = jax.device_put(SQUARE, on_host)
    y = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) + 1, out_shardings=on_host)(x)
    z = jax.device_put(y, on_host.with_memory_kind("device"))
    assert [it.sharding.memory_kind for it in (x, y, z)] == ["pinned_host", "pinned_host", "device"]
    np.testing.assert_array_equal(z, SQUARE + 1)


def test_arrays_pass_both_ways_through_dlpack():
    x = jnp.asarray(SQUARE) + 1
    assert np.shares_memory(np.from_dlpack(x), np.asarray(x))
    for source in (x, SQUARE + 1):
        imported = jnp.from_dlpack(source, device=jax.devices()[0], copy=True)
        assert imported.device == jax.devices()[0]
        np.testing.assert_array_equal(imported, SQUARE + 1)


@pytest.fixture(scope="module")
def handlers(tmp_path_factory):
    library, source = tmp_path_factory.mktemp("ffi") / "handlers.so", Path(__file__).with_name("handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, source, "-o", library], check=True)
    for name in ("affine", "bump"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(ctypes.CDLL(library), name)))


@pytest.mark.parametrize("layout", [(0, 1, 2), (1, 2, 0)])
def test_a_handler_gets_its_attributes_and_layouts(handlers, layout):
    def affine(x, scale=0.5):
        call = jax.ffi.ffi_call("affine", x, input_layouts=[layout], output_layouts=layout[::-1])
        return call(x, scale=np.float32(scale), offsets=np.int32([7, -3, 1]), label="four")

    x = RANDOM.standard_normal((2, 3, 4), np.float32)
    assert_as_on_xla(affine, x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="affine: a scale of zero"):
        affine(x, 0).block_until_ready()


def test_a_handler_may_alias_its_operand_and_end_later(handlers):
    assert_as_on_xla(lambda x: (jax.ffi.ffi_call("bump", x, input_output_aliases={0: 0})(x), x + 1), SQUARE)


def test_costs_are_those_that_xla_counts():
    function = jax.jit(lambda a: jnp.tanh(a @ a))
    found, expected = (
        function.lower(jax.device_put(SQUARE, jax.devices(platform)[0])).compile().cost_analysis()
        for platform in ("luffer", "cpu")
    )
    assert (found["flops"], found["transcendentals"]) == (expected["flops"], expected["transcendentals"])
    assert found["bytes accessed"] == 3 * SQUARE.nbytes


def test_a_trace_has_the_programs_own_names(tmp_path):
    function = jax.jit(jax.named_scope("squaring")(lambda a: a @ a))
    with jax.profiler.trace(tmp_path):
        function(SQUARE).block_until_ready()
    (space,), (viewed,) = tmp_path.rglob("*.xplane.pb"), tmp_path.rglob("*.trace.json.gz")
    plane = jax.profiler.ProfileData.from_file(str(space)).find_plane_with_name("/device:CUSTOM:Luffer")
    assert any("squaring/dot_general" in event.name for line in plane.lines for event in line.events)
    assert b"squaring/dot_general" in gzip.decompress(viewed.read_bytes())


def test_an_array_cannot_be_donated_and_read_in_one_call():
    x = jnp.ones(3)
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot donate argument 0"):
        jax.jit(jnp.add, donate_argnums=0)(x, x)
    assert x.sum() == 3


def test_ctrl_c_stops_an_endless_loop():
    program = """if True:
        import os, signal, threading, jax
        endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, lambda x: x * x, x)).lower(1.0).compile()
        try:
            result = endless(1.0)
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            result.block_until_ready()
        except KeyboardInterrupt:
            print(endless(0.0))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120) == "0.0\n"


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_large_factorisations_agree_with_xla(dtype):
    def factor(a):
        positive = a @ a.conj().T / len(a) + jnp.eye(len(a))
        values, vectors = jnp.linalg.eigh(positive)
        u, s, vt = jnp.linalg.svd(a[:, :270], full_matrices=False)
        q, r = jnp.linalg.qr(a)
        solutions = jnp.linalg.solve(positive, a), jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(positive), True), a)
        return solutions, values, (vectors * values) @ vectors.conj().T, s, (u * s) @ vt, q @ r

    parts = RANDOM.standard_normal((2, 420, 420), np.float32)
    assert_as_on_xla(factor, parts[0] if dtype == np.float32 else parts[0] + 1j * parts[1])


def test_factors_have_the_same_bits_on_any_number_of_threads():
    program = """if True:
        import hashlib, jax, numpy as np
        a = np.random.default_rng(0).standard_normal((600, 600), np.float32)
        routines = [jax.numpy.linalg.eigh, jax.numpy.linalg.svd, jax.numpy.linalg.qr, jax.scipy.linalg.lu]
        print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for f in routines for x in f(a))).hexdigest())
    """
    digests = {python(program, LUFFER_THREADS=threads).stdout for threads in ("1", "2", "5")}
    assert [len(digest) for digest in digests] == [65]


def test_linear_algebra_starts_no_threads_of_its_own():
    program = """if True:
        import os, jax, numpy as np
        a = jax.numpy.asarray(np.random.default_rng(0).standard_normal((300, 300), np.float32))
        jax.block_until_ready(a @ a @ a)
        count = len(os.listdir("/proc/self/task"))
        linalg = jax.lax.linalg
        jax.block_until_ready([f(a) for f in (linalg.eig, linalg.eigh, linalg.svd, linalg.schur, linalg.qr)])
        names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
        print(sum(not name.startswith("luffer") for name in names) <= count - 1)
    """
    assert python(program, LUFFER_THREADS="2").stdout == "True\n"
