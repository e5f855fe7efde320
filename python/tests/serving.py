"""`luffer serve` on loopback, for the tests."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.request
from types import SimpleNamespace

ADD = """func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = stablehlo.add %x, %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""


@contextlib.contextmanager
def serve(*arguments, **variables):
    command = [
        sys.executable,
        "-m",
        "luffer",
        "serve",
        "--http",
        "0",
        "--grpc",
        "0",
        "--no-cache",
        *map(str, arguments),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | variables) as process:
        try:
            events = map(json.loads, process.stderr)
            listening = next(event for event in events if event["message"] == "listening")
            next(event for event in events if event["message"] == "ready")
            yield SimpleNamespace(http=listening["http"], grpc=listening["grpc"])
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def metric(server, name):
    with urllib.request.urlopen(f"http://{server.http}/metrics") as page:
        return sum(float(line.split()[-1]) for line in page if line.startswith(f"luffer_{name}".encode()))
