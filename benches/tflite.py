"""tflite.py MODEL.tflite... [--threads 2]: times each model beside LiteRT with XNNPACK, on random inputs.

Needs `pip install ai-edge-litert`, and Luffer's wheel.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import luffer
import numpy as np
from ai_edge_litert.interpreter import Interpreter


def median_ms(call: Callable[[], object]) -> float:
    # The other side's workers may still be spinning.
    time.sleep(0.2)
    times = []
    for _ in range(60):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def compare(path: str, threads: int) -> None:
    peer, session = Interpreter(path, num_threads=threads), luffer.Session(path, "strict", threads=threads)
    peer.allocate_tensors()
    ports, random = peer.get_input_details(), np.random.default_rng(0)
    inputs = [random.uniform(0, 100, port["shape"]).astype(port["dtype"]) for port in ports]
    for port, x in zip(ports, inputs, strict=True):
        peer.set_tensor(port["index"], x)
    rounds = [(median_ms(peer.invoke), median_ms(lambda: session.run(inputs))) for _ in range(3)]
    theirs, ours = (min(side) for side in zip(*rounds, strict=True))
    print(f"{path}: LiteRT {theirs:.2f} ms, Luffer {ours:.2f} ms, {theirs / ours:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    for model in options.models:
        compare(model, options.threads)
