"""varying.py JOB MODEL.onnx [JOB MODEL.onnx]…: jobs in which every call has a new shape, beside ONNX Runtime.

  decode      128 tokens after a prompt of 32   a causal language model with a cache, as `optimum-cli export onnx` writes
  continue    64 tokens after a prompt of 900   the same
  prompts     six prompts of 50 to 350 tokens   the same
  transcribe  100 tokens                        Whisper's merged decoder
  embed       200 batches of 1 to 4 sentences   a BERT encoder

Each side runs in a new process, with its default settings and no disk cache. Needs onnxruntime and Luffer's wheel.
"""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Timed:
    """A session of either side, which times its calls."""

    def __init__(self, session: Any) -> None:
        self.session = session
        self.inputs = {port.name: port for port in session.get_inputs()}
        self.outputs = [port.name for port in session.get_outputs()]
        self.seconds: list[float] = []

    def __call__(self, offered: Arrays) -> Arrays:
        inputs = {name: offered[name] for name in self.inputs}
        start = time.perf_counter()
        outputs = self.session.run(None, inputs)
        self.seconds.append(time.perf_counter() - start)
        return dict(zip(self.outputs, outputs, strict=True))

    def empty_cache(self) -> Arrays:
        past = (port for name, port in self.inputs.items() if name.startswith("past_key_values."))
        return {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), TYPES[port.type]) for port in past}


def cache(outputs: Arrays, part: str = "") -> Arrays:
    return {name.replace("present", "past_key_values"): array for name, array in outputs.items() if part in name}


def tokens(start: int, count: int) -> Arrays:
    """The same for both sides, so that rounding cannot part their texts."""
    places = np.arange(start, start + count)[None]
    mask = np.ones((1, start + count), np.int64)
    return {"input_ids": 100 + places * 37 % 9000, "position_ids": places, "attention_mask": mask}


def decode(prompt: int, count: int, call: Timed) -> None:
    outputs = call(tokens(0, prompt) | call.empty_cache())
    for place in range(prompt, prompt + count):
        outputs = call(tokens(place, 1) | cache(outputs))


def prompts(call: Timed) -> None:
    for length in (32, 170, 50, 350, 110, 290, 230):
        call(tokens(0, length) | call.empty_cache())


def transcribe(call: Timed) -> None:
    width = call.inputs["encoder_hidden_states"].shape[2]
    heard = {"encoder_hidden_states": np.random.default_rng(0).standard_normal((1, 1500, width), np.float32)}
    outputs = call(tokens(0, 4) | heard | call.empty_cache() | {"use_cache_branch": np.array([False])})
    heard |= cache(outputs, ".encoder.") | {"use_cache_branch": np.array([True])}
    for place in range(4, 104):
        outputs = call(tokens(place, 1) | heard | cache(outputs, ".decoder."))


def embed(call: Timed) -> None:
    random = np.random.default_rng(0)
    for _ in range(201):
        ids = random.integers(1000, 20_000, (random.integers(1, 5), random.integers(5, 65)))
        call({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})


JOBS: dict[str, Callable[[Timed], None]] = {
    "decode": partial(decode, 32, 128),
    "continue": partial(decode, 900, 64),
    "prompts": prompts,
    "transcribe": transcribe,
    "embed": embed,
}


def measure(module: str, job: str, model: str) -> tuple[float, float]:
    """The mean milliseconds of a call after the first, and the process's peak megabytes."""
    call = Timed(__import__(module, fromlist=["InferenceSession"]).InferenceSession(model))
    JOBS[job](call)
    kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return 1e3 * statistics.mean(call.seconds[1:]), int(kilobytes) / 1024


def main(jobs: Iterable[tuple[str, str]]) -> None:
    os.environ["LUFFER_NO_CACHE"] = "1"
    print("| Job | Model | ms a call: ONNX Runtime | Luffer | Ratio | Peak MB: ONNX Runtime | Luffer |")
    print("|---|---|" + "--:|" * 5)
    ratios = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for job, model in jobs:
            sides = ("onnxruntime", "luffer.onnxruntime")
            rounds = [[pool.apply(measure, (side, job, model)) for side in sides] for _ in range(3)]
            (peer, peer_peak), (own, own_peak) = (min(runs) for runs in zip(*rounds, strict=True))
            ratios.append(peer / own)
            times = f"{peer:.1f} | {own:.1f} | {peer / own:.2f}"
            print(f"| `{job}` | {Path(model).stem} | {times} | {peer_peak:.0f} | {own_peak:.0f} |", flush=True)
    print(f"| Geometric mean | | | | **{statistics.geometric_mean(ratios):.2f}** | | |")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not JOBS.keys() >= set(sys.argv[1::2]):
        sys.exit(__doc__)
    main(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
