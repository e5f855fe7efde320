"""Measures `luffer serve` on loopback.

serving.py LUFFER start                  # from starting to the first answer of MiniLM
serving.py LUFFER overhead               # the round trip of a tiny model, beside that of a health check
serving.py LUFFER soak [--minutes 10]    # mixed, faulty and excessive load, with every answer checked
"""

import argparse
import collections
import contextlib
import http.client
import json
import os
import random
import socket
import statistics
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tritonclient.grpc
from huggingface_hub import hf_hub_download
from tritonclient.utils import InferenceServerException

ADD = """func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = stablehlo.add %x, %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""
SUM = "hlo 1 @main(%x: f32[1,1], %s: f32[1,1]) { %y = add(%x, %s) return %y, %y }"
NAMES = "input_ids", "attention_mask", "token_type_ids"


def minilm() -> str:
    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


class Server:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stderr
        event = json.loads(process.stderr.readline())
        self.process, self.port, self.grpc = process, int(event["http"].split(":")[1]), event["grpc"]
        next(line for line in process.stderr if json.loads(line)["message"] == "ready")
        threading.Thread(target=process.stderr.read, daemon=True).start()

    def ask(self, path: str, body: str | None = None) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def connect(self, first: bytes) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(first)
        return connection

    def usage(self) -> tuple[float, int]:
        """Resident megabytes, and descriptors."""
        folder = Path(f"/proc/{self.process.pid}")
        pages = int((folder / "statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, len(os.listdir(folder / "fd"))


@contextlib.contextmanager
def serve(luffer: str, *arguments: str) -> Iterator[Server]:
    command = [luffer, "serve", "--http", "0", "--grpc", "0", "--no-cache", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(70) == 0
        finally:
            process.kill()


def body(arrays: dict[str, Any], **parameters: Any) -> str:
    def tensor(name: str, array: Any) -> dict[str, Any]:
        datatype = "FP32" if array.dtype == np.float32 else "INT64"
        return {"name": name, "shape": array.shape, "datatype": datatype, "data": array.ravel().tolist()}

    return json.dumps({"inputs": [tensor(*item) for item in arrays.items()], "parameters": parameters})


def post(path: str, text: str) -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def sentence(length: int) -> dict[str, Any]:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return dict(zip(NAMES, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))


def start(luffer: str) -> None:
    model, request, times = minilm(), body(sentence(20)), []
    for _ in range(9):
        began = time.perf_counter()
        with serve(luffer, model) as server:
            assert server.ask("/v2/models/model/infer", request)[0] == 200
            times.append(time.perf_counter() - began)
            megabytes, _ = server.usage()
    print(f"first answer after {statistics.median(times):.3f} s (at most {max(times):.3f}), in {megabytes:.0f} MB")


def overhead(luffer: str, folder: Path) -> None:
    (folder / "add.mlir").write_text(ADD)
    infer = post("/v2/models/add/infer", body({"arr_0": np.ones((1, 16), np.float32)}))
    with serve(luffer, str(folder)) as server, server.connect(b"") as connection:
        for name, request in ("health", b"GET /v2/health/live HTTP/1.1\r\nHost: test\r\n\r\n"), ("infer", infer):
            times = []
            for _ in range(20_000):
                began = time.perf_counter()
                connection.sendall(request)
                assert connection.recv(4096).startswith(b"HTTP/1.1 200")
                times.append(1e3 * (time.perf_counter() - began))
            print(name, "ms at the 50th, 90th and 99th percentile:", np.percentile(times, [50, 90, 99]).round(3))


class Load:
    """Each `do_` method is one step of one kind of client, and gives what became of it."""

    def __init__(self, server: Server, folder: Path) -> None:
        session = onnxruntime.InferenceSession(minilm())
        self.wanted = {length: session.run(None, sentence(length))[0] for length in range(2, 64)}
        self.server, self.folder, self.client = server, folder, tritonclient.grpc.InferenceServerClient(server.grpc)

    def tensors(self, length: int) -> list[Any]:
        arrays = sentence(length).items()
        return [tritonclient.grpc.InferInput(name, x.shape, "INT64").set_data_from_numpy(x) for name, x in arrays]

    def check(self, length: int, result: Any, error: InferenceServerException | None) -> str:
        if error:
            assert "RESOURCE_EXHAUSTED" in error.status(), error
            return "refused"
        np.testing.assert_allclose(result.as_numpy("last_hidden_state"), self.wanted[length], atol=1e-3)
        return "answered"

    def embed(self, count: int) -> list[str]:
        answers: collections.deque[tuple[int, Any, Any]] = collections.deque()
        arrived = threading.Semaphore(0)
        for length in random.choices(list(self.wanted), k=count):

            def note(result: Any, error: Any, length: int = length) -> None:
                answers.append((length, result, error))
                arrived.release()

            self.client.async_infer("minilm", self.tensors(length), note)
        assert all(arrived.acquire(timeout=60) for _ in range(count))
        return [self.check(*answer) for answer in answers]

    def do_embed(self) -> str:
        time.sleep(0.05)
        return self.embed(1)[0]

    def do_flood(self) -> str:
        time.sleep(3)
        return "some refused" if "refused" in self.embed(100) else "all answered"

    def do_batch(self) -> str:
        x = np.random.rand(random.randint(1, 3), random.choice([3, 3, random.randint(1, 500)])).astype(np.float32)
        status, answer = self.server.ask("/v2/models/add/infer", body({"arr_0": x}))
        assert status == 200 and np.array_equal(np.float32(json.loads(answer)["outputs"][0]["data"]), 2 * x.ravel())
        return "answered"

    def do_sequence(self) -> str:
        number, is_abandoned = random.getrandbits(60) + 1, random.random() < 0.1
        for step in range(1, 6):
            flags = {"sequence_start": step == 1, "sequence_end": step == 5 and not is_abandoned}
            request = body({"arr_0": np.full((1, 1), number % 999, np.float32)}, sequence_id=number, **flags)
            answer = json.loads(self.server.ask("/v2/models/sum/infer", request)[1])
            assert answer["outputs"][0]["data"] == [step * (number % 999)], answer
        time.sleep(0.02)
        return "answered"

    def do_garble(self) -> str:
        request = list(body(sentence(3)))
        request[random.randrange(len(request))] = random.choice('{}[],"-9e')
        status, answer = self.server.ask("/v2/models/minilm/infer", "".join(request))
        assert status == 200 or status in (400, 413, 429) and json.loads(answer)["error"], answer
        time.sleep(0.02)
        return str(status)

    def do_vanish(self) -> str:
        request = post("/v2/models/minilm/infer", body(sentence(60)))
        with self.server.connect(request[: random.choice([len(request), random.randrange(len(request))])]) as gone:
            gone.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", random.getrandbits(1), 0))
            time.sleep(random.random() * 0.005)
        time.sleep(0.05)
        return "gone"

    def do_dawdle(self) -> str:
        """Stops in a header, in a body, or before reading, until the server hangs up."""
        request = post("/v2/models/minilm/infer", body(sentence(60)))
        connections = [self.server.connect(request[:end]) for end in (0, 20, 200, len(request)) * 4]
        time.sleep(10)
        for connection in connections:
            with connection, contextlib.suppress(ConnectionResetError):
                while connection.recv(1 << 20):
                    pass
        return "cut"

    def do_reload(self) -> str:
        (self.folder / "add.mlir").write_text(ADD)
        for name in "add", "sum", "minilm":
            assert self.server.ask(f"/v2/repository/models/{name}/load", "")[0] == 200
            time.sleep(1)
        (self.folder / "add.mlir").write_text("")
        assert self.server.ask("/v2/repository/models/add/load", "")[0] == 400
        return "done"


def soak(luffer: str, folder: Path, minutes: float) -> None:
    (folder / "minilm.onnx").symlink_to(minilm())
    files = {"add.mlir": ADD, "add.toml": "max_batch = 8\nmax_wait_ms = 5"}
    for name, text in (files | {"sum.hlo": SUM, "sum.toml": "state.arr_1 = 'arr_1'"}).items():
        (folder / name).write_text(text)
    limits = ["--allow-loading", "--max-queue", "32", "--timeout", "5", "--idle-timeout", "5"]
    with serve(luffer, str(folder), *limits) as server:
        load, end = Load(server, folder), time.monotonic() + 60 * minutes
        counts: collections.Counter[str] = collections.Counter()

        def repeat(step: Callable[[], str]) -> None:
            while time.monotonic() < end:
                try:
                    counts[f"{step.__name__[3:]}: {step()}"] += 1
                except Exception as error:  # noqa: BLE001  Any failure is a finding.
                    counts[f"FAILED {step.__name__[3:]}: {error!r:.200}"] += 1

        steps = [getattr(load, name) for name in dir(load) if name.startswith("do_")] + [load.do_batch] * 2
        threads = [threading.Thread(target=repeat, args=[step]) for step in steps]
        for thread in threads:
            thread.start()
        for tenth in range(10):
            samples = []
            for _ in range(60):
                time.sleep(minutes / 10)
                samples.append(server.usage())
            megabytes, descriptors = np.median(samples, 0)
            print(
                f"{(tenth + 1) * minutes / 10:.1f} min: {megabytes:.0f} MB, {descriptors:.0f} descriptors", flush=True
            )
        for thread in threads:
            thread.join()
    print(*(f"{count:8} {outcome}" for outcome, count in sorted(counts.items())), sep="\n")
    assert not any(outcome.startswith("FAILED") for outcome in counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("luffer")
    parser.add_argument("measure", choices=["start", "overhead", "soak"])
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.measure == "start":
            start(options.luffer)
        elif options.measure == "overhead":
            overhead(options.luffer, Path(scratch))
        else:
            soak(options.luffer, Path(scratch), options.minutes)
