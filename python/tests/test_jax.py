"""The plugin, as JAX programs meet it."""

import gc
import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback, serialize_executable

RANDOM = np.random.default_rng(0)
SQUARE = RANDOM.standard_normal((6, 6), np.float32)
LARGE = (512, 1024)


def assert_as_on_xla(function: Callable[..., Any], *arguments: Any) -> None:
    found, expected = (
        jax.jit(function)(*jax.device_put(arguments, jax.devices(platform)[0])) for platform in ("luffer", "cpu")
    )
    for got, want in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert got.device.platform == "luffer"
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def python(program: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in (os.environ | variables).items() if value}
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False)


def memory(statistic: str) -> int:
    return int(jax.devices()[0].memory_stats()[statistic])


def test_installing_changes_nothing_for_other_programs() -> None:
    done = python("import jax; print(jax.default_backend(), jax.devices('luffer'))", JAX_PLATFORMS="")
    assert (done.stdout, done.stderr) == ("cpu [LufferDevice(id=0)]\n", "")


def test_a_bad_setting_is_named() -> None:
    assert "'sometimes'" in python("import jax; jax.devices()", LUFFER_MODE="sometimes").stderr


def test_a_second_process_finds_the_code_on_disk(tmp_path: Path) -> None:
    def stored() -> dict[Path, int]:
        done = python(
            "import jax; print(jax.numpy.add(1, 2))", LUFFER_NO_CACHE="", LUFFER_CACHE_DIR=str(tmp_path / "c")
        )
        assert (done.stdout, done.stderr) == ("3\n", "")
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}

    first = stored()
    assert first and stored() == first


def test_an_untested_version_gives_a_warning() -> None:
    done = python("import jax; jax.__version_info__ = (9, 0, 0); print(jax.numpy.add(1, 2))")
    assert done.stdout == "3\n" and "has not been tested" in done.stderr


@pytest.mark.parametrize(
    "dtype", ["bool", "int4", "uint2", "uint8", "bfloat16", "float8_e4m3fn", "int64", "complex128"]
)
def test_arrays_of_any_type_and_strides_come_back(dtype: str) -> None:
    array = np.arange(-30, 30).reshape(3, 4, 5).astype(jnp.dtype(dtype))
    views = [array, array.T, array[::-1, :, 1::2], array[:, ::2], array[:0], np.broadcast_to(array[0, 0], (2, 5))]
    with jax.enable_x64():
        for view in views:
            np.testing.assert_array_equal(jax.device_put(view), view, strict=True)
        assert_as_on_xla(lambda x: x.astype(jnp.complex64), array)


def test_gradients_loops_and_random_numbers() -> None:
    def loss(weights: jax.Array) -> jax.Array:
        inputs = jax.random.normal(jax.random.key(1), (8, 6))
        return jax.lax.scan(lambda state, x: (jnp.tanh(weights @ state + x), None), jnp.zeros(6), inputs)[0].sum()

    assert_as_on_xla(jax.value_and_grad(loss), SQUARE / 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: jnp.abs(jnp.linalg.qr(a)[1]),
        lambda a: jax.scipy.linalg.lu(a),
        lambda a: jnp.linalg.eigvalsh(a + a.T),
        lambda a: jnp.sort(jnp.abs(jnp.linalg.eigvals(a))),
        lambda a: jnp.linalg.pinv(a[:4]),
        lambda a: jnp.linalg.solve(a, a[0]),
        lambda a: jax.lax.approx_max_k(a, 2),
    ],
    ids=["qr", "lu", "eigh", "eig", "svd", "solve", "approx_max_k"],
)
def test_what_jax_lowers_by_platform(function: Callable[..., Any]) -> None:
    assert_as_on_xla(function, SQUARE)


def test_tridiagonal_systems_are_pivoted() -> None:
    below, diagonal, above = np.float32([[0, 1], [0, 0], [2, 0]])
    solved = jax.lax.linalg.tridiagonal_solve(below, diagonal, above, np.float32([[6], [5]]))
    np.testing.assert_array_equal(solved, [[5], [3]])


def test_eigenvectors_of_a_tridiagonal_matrix() -> None:
    values, vectors = jax.scipy.linalg.eigh_tridiagonal(np.float32([2, 2]), np.float32([1]))
    np.testing.assert_allclose(values, [1, 3], atol=1e-5)
    np.testing.assert_allclose(np.float32([[2, 1], [1, 2]]) @ vectors, vectors * values, atol=1e-5)
    np.testing.assert_allclose(np.abs(vectors), 0.5**0.5, atol=1e-5)


def test_ctrl_c_ends_the_wait_for_an_endless_loop() -> None:
    code = """if True:
        import os, signal, threading, jax
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, lambda x: x * x, x)).lower(0.5).compile()
        try:
            result = endless(0.5)
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            result.block_until_ready()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(code).stdout == "interrupted\n"


def test_numpy_views_copy_nothing_and_outlive_donation() -> None:
    x = jnp.ones(1000) + 1
    view = np.asarray(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert (view == 2).all() and (np.asarray(y) == 3).all()


@pytest.mark.parametrize("shape", [(100,), LARGE])
def test_a_donated_array_is_updated_in_place(shape: tuple[int, ...]) -> None:
    step, first = jax.jit(lambda x: x + 1, donate_argnums=0), jnp.zeros(shape)
    address, x = first.unsafe_buffer_pointer(), first
    for _ in range(50):
        x = step(x)
    assert first.is_deleted() and x.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(x, 50)


def test_queued_runs_keep_their_inputs_and_their_order() -> None:
    def chain(start: int) -> list[float]:
        x = jnp.full(LARGE, start, jnp.float32)
        seen = []
        for _ in range(20):
            seen.append(peek(x))
            x = step(x)
        return [float(value) for value in seen]

    step, peek = jax.jit(lambda x: jnp.round(x + 1 + jnp.sin(x) / 4), donate_argnums=0), jax.jit(jnp.max)
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(chain, [0, 100, 200])) == [list(range(at, at + 20)) for at in (0, 100, 200)]


def test_tokens_pass_through() -> None:
    token, y = jax.jit(lambda token, x: (jax.lax.after_all(token), x + 1))(jax.lax.create_token(), 1)
    token.block_until_ready()
    assert y == 2


def test_calls_leak_nothing() -> None:
    add, x = jax.jit(lambda x: x + 1), jnp.zeros(4)
    x = add(x)
    gc.collect()
    before = memory("bytes_in_use")
    for _ in range(10_000):
        x = add(x)
    assert 0 < memory("bytes_in_use") <= before <= memory("peak_bytes_in_use")


def test_callbacks_run_in_order_and_may_use_jax(capsys: pytest.CaptureFixture[str]) -> None:
    seen: list[int] = []

    @jax.jit
    def count(x: jax.Array) -> Any:
        def step(total: jax.Array, i: jax.Array) -> tuple[jax.Array, None]:
            jax.debug.print("at {}", i, ordered=True)
            io_callback(lambda i: seen.append(int(i)), None, i, ordered=True)
            return total + jax.pure_callback(lambda i: jnp.square(i), i, i), None

        return jax.lax.scan(step, 0, x)[0]

    assert [count(jnp.arange(3)), count(jnp.arange(3, 6))] == [5, 50]
    jax.effects_barrier()
    assert seen == list(range(6)) and capsys.readouterr().out == "".join(f"at {i}\n" for i in range(6))


def test_a_callback_lives_as_long_as_its_executable() -> None:
    def double(x: Any) -> Any:
        return 2 * x

    def program(callback: Callable[[Any], Any]) -> Any:
        return jax.jit(lambda x: jax.pure_callback(callback, x, x)).lower(np.float32(0)).compile()

    compiled, alive = program(double), weakref.ref(double)
    del double
    jax.clear_caches()
    gc.collect()
    assert compiled(np.float32(2)) == 4
    del compiled
    jax.clear_caches()
    gc.collect()
    # What is let go without the GIL is freed at the next call into the native module.
    program(abs)
    gc.collect()
    assert alive() is None


def test_errors_in_callbacks_become_exceptions() -> None:
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda x: jax.pure_callback(lambda _: 1 // 0, x, x))(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"expected a result of f32\[\], found f32\[2\]"):
        jax.jit(lambda x: jax.pure_callback(lambda _: np.zeros(2), x, x))(1.0)
    error, _ = jax.jit(checkify.checkify(jnp.log, checkify.nan_checks))(-1.0)
    assert "nan" in str(error.get())


ON_A_SMALL_THREAD = """
import threading, jax, luffer, numpy as np

def attend(x):
    return jax.pure_callback(np.negative, x, jax.nn.softmax(x @ x.mT) @ x)

def work():
    results.append(np.asarray(lowered.compile()(x)))
    jax.clear_caches()

x, results = np.ones((4, 256, 64), np.float32), []
lowered = jax.jit(attend).lower(x)
threading.stack_size(128 << 10)
thread = threading.Thread(target=work)
thread.start()
thread.join()
np.testing.assert_allclose(results[0], -x, rtol=1e-5)
"""


@pytest.mark.parametrize("mode", ["strict", "off"])
def test_a_thread_with_little_stack_compiles_runs_and_calls_back(mode: str) -> None:
    done = python(ON_A_SMALL_THREAD, LUFFER_MODE=mode)
    assert done.returncode == 0, done.stderr


def test_an_error_names_the_line() -> None:
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_jax\.py:\d+.*limit"):
        jax.jit(lambda x: jnp.broadcast_to(x, (1 << 22, 1 << 22)).sum())(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_jax\.py:\d+.*absent"):
        jax.jit(lambda x: jax.ffi.ffi_call("absent", x)(x))(1.0)


def test_executables_describe_and_serialise_themselves() -> None:
    compiled = jax.jit(lambda x: jnp.sin(x) @ x).lower(SQUARE).compile()
    assert "sine" in (compiled.as_text() or "")
    analysis: Any = compiled.memory_analysis()
    assert analysis.output_size_in_bytes == SQUARE.nbytes and analysis.generated_code_size_in_bytes > 0
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    np.testing.assert_array_equal(loaded(SQUARE), compiled(SQUARE))
