#!/usr/bin/env python3
"""Measures the `luffer` command beside its peers, and prints Markdown tables. docs/performance.md gives the method.

peers.py xla [--programs FILE] [--chart FILE.svg]     needs jax
peers.py onnx MODEL.onnx…                             needs onnxruntime, and each one's inputs in MODEL.npz
peers.py scaling                                      threads, CPU levels, and very long programs
peers.py tasks [MODEL.onnx]…                          how finely 64 threads would share the work
peers.py ranges MODEL INPUT 1x33 1x80 …               code for a range of sizes, beside code for each one
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from math import log10
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent


@dataclass
class Times:
    """In milliseconds: what comes before the steady state, and one steady call."""

    start: float
    run: float


Rows = dict[str, tuple[Times, Times]]


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - began)


def steady(action: Callable[[], object]) -> float:
    samples: list[float] = []
    while sum(samples) < 500 or len(samples) < 5:
        samples.append(milliseconds(action))
    return statistics.median(samples)


def bench(luffer: Path, model: Path, *flags: object) -> dict[str, Any]:
    command = [str(word) for word in (luffer, "bench", model, "--mode", "strict", "--json", *flags)]
    report: dict[str, Any] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return report


def beside_xla(luffer: Path, scratch: Path, function: Callable[..., Any], arguments: Any) -> tuple[Times, Times]:
    import jax

    arguments = jax.device_put(arguments)
    held: dict[str, Any] = {}
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    compiling = milliseconds(lambda: held.update(program=lowered.compile()))

    def call() -> Any:
        return jax.block_until_ready(held["program"](*arguments))

    first, run = milliseconds(call), steady(call)
    model, inputs, outputs = scratch / "program.mlir", scratch / "in.npz", scratch / "out.npz"
    model.write_text(lowered.as_text())
    np.savez(inputs, *jax.tree.leaves(arguments))
    np.savez(outputs, *jax.tree.leaves(call()))
    own = bench(luffer, model, "--input", inputs, "--expect", outputs, "--tolerance", 0.002)
    own_start = max(own["first_ms"] - own["run_ms"], own["compile_ms"])
    return Times(compiling + max(first - run, 0), run), Times(own_start, own["run_ms"])


def beside_onnx_runtime(luffer: Path, model: Path) -> tuple[Times, Times]:
    import onnxruntime

    inputs = model.with_suffix(".npz")
    arrays, held = dict(np.load(inputs)), {}

    def first_result() -> None:
        held["session"] = onnxruntime.InferenceSession(model)
        held["session"].run(None, arrays)

    first_result()  # Brings the library and the file into memory.
    peer = Times(milliseconds(first_result), steady(lambda: held["session"].run(None, arrays)))
    held.clear()
    own = bench(luffer, model, "--input", inputs)
    return peer, Times(own["first_ms"], own["run_ms"])


def print_table(rows: Rows, peer_name: str, start_name: str) -> None:
    print(f"| | {start_name}, ms: {peer_name} | Luffer | Ratio | Run, ms: {peer_name} | Luffer | Ratio |")
    print("|---|" + "--:|" * 6)
    for name, (peer, own) in rows.items():
        start = f"{peer.start:.0f} | {own.start:.1f} | {peer.start / own.start:.1f}"
        print(f"| `{name}` | {start} | {peer.run:.2f} | {own.run:.2f} | {peer.run / own.run:.2f} |")
    starts = statistics.geometric_mean(peer.start / own.start for peer, own in rows.values())
    runs = statistics.geometric_mean(peer.run / own.run for peer, own in rows.values())
    print(f"| Geometric mean | | | **{starts:.1f}** | | | **{runs:.2f}** |")


def chart(rows: Rows) -> str:
    """A bar for each ratio, on a logarithmic scale that starts at 1."""
    decade, line, top = 110, 18, 44
    height = top + line * len(rows) + 8
    parts = [f'<rect width="820" height="{height}" fill="white"/>']

    def text(x: float, y: float, words: str, anchor: str = "start") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>')

    for number, name in enumerate(rows):
        text(150, top + line * number + 12, name, "end")
    for field, title, left, colour in (("start", "Compiles", 160, "#4477aa"), ("run", "Runs", 500, "#228833")):
        text(left, 16, f"{title} this many times as fast as XLA")
        for power in range(3):
            text(left + decade * power, top - 8, str(10**power), "middle")
            parts.append(f'<path d="M{left + decade * power} {top - 4}V{height - 6}" stroke="#ccc"/>')
        for number, (peer, own) in enumerate(rows.values()):
            ratio, y = getattr(peer, field) / getattr(own, field), top + line * number
            length = decade * log10(ratio)
            parts.append(f'<path d="M{left} {y + 8}h{length:.0f}" stroke="{colour}" stroke-width="12"/>')
            text(left + max(length, 0) + 4, y + 12, f"{ratio:.1f}")
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])


def program(path: Path, shape: str, lines: list[str]) -> Path:
    """A StableHLO function of two tensors, whose instruction `n` defines `%n`."""
    body = "".join(f"  %{number} = stablehlo.{line}\n" for number, line in enumerate(lines, 2))
    path.write_text(
        f"func.func @main(%0: {shape}, %1: {shape}) -> {shape} {{\n{body}  return %{len(lines) + 1} : {shape}\n}}\n"
    )
    return path


def scaling(luffer: Path, scratch: Path) -> None:
    matrix, vector = "tensor<1024x1024xf32>", "tensor<64xf32>"
    dot = f"dot_general %0, %1, contracting_dims = [1] x [0] : ({matrix}, {matrix}) -> {matrix}"
    print("| 1024³ `f32` product | GFLOP/s |\n|---|--:|")
    for flags in ("--cpu native", "--cpu native --threads 1", "--cpu avx2", "--cpu baseline"):
        run = bench(luffer, program(scratch / "dot.mlir", matrix, [dot]), "--random-inputs", *flags.split())["run_ms"]
        print(f"| `{flags}` | {2 * 1024**3 / run / 1e6:.0f} |")
    print("\n| Instructions | Compile, ms |\n|--:|--:|")
    for count in (10_000, 30_000, 100_000):
        ops = ("add", "multiply", "subtract", "maximum")
        lines = [f"{ops[n % 4]} %{n - 1}, %{max(0, n - 2 - n * n % 11)} : {vector}" for n in range(2, count)]
        path = program(scratch / "long.mlir", vector, lines)
        times = [bench(luffer, path, "--random-inputs", "--duration", 0.01)["compile_ms"] for _ in range(5)]
        print(f"| {count:,} | {statistics.median(times):.0f} |")


def tasks(luffer: Path, scratch: Path, files: list[Path]) -> None:
    """Each kernel's tasks at 64 threads. Its share of the time is measured on one, since this may not have 64 cores."""
    matrix, vector = "tensor<4096x4096xf32>", "tensor<4096xf32>"
    product = scratch / "matrix_vector.mlir"
    product.write_text(
        f"func.func @main(%0: {matrix}, %1: {vector}) -> {vector} {{\n"
        f"  %2 = stablehlo.dot_general %0, %1, contracting_dims = [1] x [0] : ({matrix}, {vector}) -> {vector}\n"
        f"  return %2 : {vector}\n}}\n"
    )
    jobs = [(model, ["--input", str(model.with_suffix(".npz"))]) for model in files]
    print("| | Time in kernels of 48 tasks or more | The largest of the others |\n|---|--:|---|")
    for model, flags in [*jobs, (product, ["--random-inputs"])]:
        one, many = (bench(luffer, model, *flags, "--profile", "--threads", n)["profile"]["kernels"] for n in (1, 64))
        counts = {row["kernel"]: row["tasks"] for row in many}
        total, few = sum(row["ms"] for row in one), Counter[str]()
        for row in one:
            if counts[row["kernel"]] < 48:
                few[row["kernel"]] += round(1e4 * row["ms"] / total)
        others = ", ".join(f"`{name}`: {counts[name]} tasks, {share / 100:.0f}%" for name, share in few.most_common(3))
        print(f"| `{model.stem}` | {100 - few.total() / 100:.0f}% | {others} |")


def ranges(luffer: Path, model: Path, name: str, shapes: list[str]) -> None:
    """The least of five runs of each side, in turns. Every input's open dimensions are run-time sizes."""
    info = json.loads(subprocess.run([luffer, "info", model, "--json"], stdout=subprocess.PIPE, check=True).stdout)
    dynamic = [f"--dynamic={port['name']}" for port in info["inputs"]]
    print("| Shape | Exact, ms | Range, ms | Ratio |\n|---|--:|--:|--:|")
    for shape in shapes:
        flags = ["--random-inputs", "--shape", f"{name}={shape}", "--duration", "0.3"]
        rounds = [[bench(luffer, model, *flags, *more)["run_ms"] for more in ([], dynamic)] for _ in range(5)]
        exact, ranged = (min(times) for times in zip(*rounds, strict=True))
        print(f"| {shape} | {exact:.1f} | {ranged:.1f} | {ranged / exact:.2f} |", flush=True)


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["xla", "onnx", "scaling", "tasks", "ranges"])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument(
        "--luffer", type=lambda text: Path(text).absolute(), default=HERE.parent / "target/release/luffer"
    )
    parser.add_argument("--programs", type=Path, default=HERE / "programs.py")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_intermixed_args()
    if options.what == "scaling":
        scaling(options.luffer, scratch)
    elif options.what == "tasks":
        tasks(options.luffer, scratch, options.files)
    elif options.what == "ranges":
        model, name, *shapes = options.files
        ranges(options.luffer, model, str(name), [str(shape) for shape in shapes])
    elif options.what == "onnx":
        rows = {model.stem: beside_onnx_runtime(options.luffer, model) for model in options.files}
        print_table(rows, "ONNX Runtime", "First result")
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"
        recipes = runpy.run_path(str(options.programs))["PROGRAMS"]
        beside_xla(options.luffer, scratch, lambda x: -x, (np.float32(1),))  # Starts both compilers.
        rows = {
            name: beside_xla(options.luffer, scratch, *recipe(np.random.default_rng(0)))
            for name, (_, recipe) in recipes.items()
        }
        print_table(rows, "XLA", "Compile")
        if options.chart:
            options.chart.write_text(chart(rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
