#!/usr/bin/env python3
"""Compiles each case ahead of time, links it with a C program, and compares what that computes with NAME.out.npz.

    aot.py [--luffer PATH] [--target aarch64-unknown-linux-gnu] [--threads N] [--time] CASE_OR_FOLDER...

A case is NAME.{mlir,onnx,pb} beside NAME.in.npz and NAME.out.npz. Another architecture needs its GCC and qemu-user.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DRIVER = Path(__file__).with_name("aot-driver.c")


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=300, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]}: exit {done.returncode}: {done.stderr}")
    return done.stdout


def check(model: Path, options: argparse.Namespace, scratch: Path) -> None:
    given, expected = np.load(model.with_suffix(".in.npz")), np.load(model.with_suffix(".out.npz"))
    fetches = [f"--fetch={name}" for name in expected]
    flags = [f"--shape={name}={'x'.join(map(str, given[name].shape))}" for name in given if given[name].ndim]
    compiler, emulator = ["cc"], []
    if options.target:
        architecture = options.target.split("-")[0]
        flags += ["--target", options.target]
        compiler, emulator = [f"{architecture}-linux-gnu-gcc", "-static"], [f"qemu-{architecture}"]
    start = time.perf_counter()
    run(options.luffer, "compile", model, "--name=model", "--out-dir", scratch, *fetches, *flags)
    compile_ms = 1e3 * (time.perf_counter() - start)
    run(*compiler, "-O1", "-I", scratch, DRIVER, scratch / "model.o", "-lm", "-o", scratch / "driver")

    header = (scratch / "model.h").read_text()
    names = [line.split("`")[1] for line in header.splitlines() if line.startswith(" *   inputs[")]
    for index, name in enumerate(names):
        given[name].tofile(scratch / f"input{index}")
    for index, array in enumerate(expected.values()):
        np.zeros_like(array).tofile(scratch / f"output{index}")
    run_ms = run(*emulator, scratch / "driver", scratch, options.threads, 500 if options.time else 0)
    for index, want in enumerate(expected.values()):
        found = np.fromfile(scratch / f"output{index}", want.dtype).reshape(want.shape)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind in "fc" else 0
        np.testing.assert_allclose(found, want, rtol=0, atol=options.tolerance * scale)
    if options.time:
        bench = ["--input", model.with_suffix(".in.npz"), "--mode=strict", "--threads", options.threads, "--json"]
        jit_ms = json.loads(run(options.luffer, "bench", model, *fetches, *bench))["run_ms"]
        print(f"{model.stem}: compiled in {compile_ms:.0f} ms, runs in {float(run_ms):.4g} ms, JIT {jit_ms:.4g} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--luffer", default="luffer")
    parser.add_argument("--target")
    parser.add_argument("--threads", default=2, type=int)
    parser.add_argument("--tolerance", default=1e-4, type=float)
    parser.add_argument("--time", action="store_true", help="print compile and run times, beside the JIT's")
    options = parser.parse_args()
    paths = [path for case in options.cases for path in (sorted(case.rglob("*")) if case.is_dir() else [case])]
    models = [
        path for path in paths if path.suffix in (".mlir", ".onnx", ".pb") and path.with_suffix(".out.npz").exists()
    ]
    failed = 0
    for model in models:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                check(model, options, Path(scratch))
        except (AssertionError, RuntimeError, subprocess.TimeoutExpired) as error:
            failed += 1
            print(f"FAILED {model.name}: {' '.join(str(error).split())[:200]}", flush=True)
    print(f"{len(models) - failed} passed, {failed} failed")
    sys.exit(1 if failed or not models else 0)


if __name__ == "__main__":
    main()
