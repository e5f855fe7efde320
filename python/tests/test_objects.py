"""JAX programs as object files."""

import ctypes
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np


def aligned(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def test_an_object_factors_and_transforms_without_the_runtime(tmp_path):
    def function(a):
        q, r = jnp.linalg.qr(a)
        # 70 has small factors, and 67 none.
        spectra = jnp.fft.fft2(a[:, :67]), jnp.fft.irfft(jnp.fft.rfft(a) ** 2)
        return jnp.linalg.solve(a + 30 * jnp.eye(70), a), q, r, *spectra

    a = aligned((70, 70), np.float32)
    a[:] = np.random.default_rng(0).standard_normal(a.shape)
    (tmp_path / "f.mlir").write_text(jax.export.export(jax.jit(function), platforms=["cpu"])(a).mlir_module())
    command = ["compile", "f.mlir", "--name", "f", "--emit", "shared", "--out-dir", "."]
    subprocess.run([sys.executable, "-m", "luffer", *command], cwd=tmp_path, check=True)

    expected = jax.jit(function)(jax.device_put(a, jax.devices("cpu")[0]))
    found = [aligned(x.shape, x.dtype) for x in expected]
    workspace = aligned(int(re.search(r"F_WORKSPACE_BYTES \D*(\d+)", (tmp_path / "f.h").read_text())[1]), np.uint8)
    tables = [(ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)) for arrays in ([a], found)]
    assert ctypes.CDLL(tmp_path / "libf.so").f_run(*tables, ctypes.c_void_p(workspace.ctypes.data), None) == 0
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(np.asarray(want)).max())
