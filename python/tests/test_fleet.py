"""Servers that share a real S3-compatible store, MinIO, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time

import minio
import numpy as np
import pytest
import tritonclient.http
from serving import ADD, metric, serve

USER, PASSWORD = "fleet", "not-a-secret"


@pytest.fixture
def store(tmp_path):
    if not shutil.which("minio"):
        pytest.skip("minio is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    variables = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": str(tmp_path)}
    variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    command = ["minio", "server", "--quiet", "--address", address, tmp_path / "data"]
    with subprocess.Popen(command, env=os.environ | variables) as process:
        try:
            client = minio.Minio(endpoint=address, access_key=USER, secret_key=PASSWORD, secure=False)
            assert any(make_bucket(client) or time.sleep(0.2) for _ in range(100))
            # A loopback endpoint and static keys, so that no client asks a metadata address.
            variables = {"AWS_ENDPOINT_URL_S3": f"http://{address}", "NO_PROXY": "*"}
            variables |= {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
            yield process, client, variables | {"LUFFER_CACHE_REMOTE": "s3://fleet/code", "LUFFER_CACHE_KEY": "ab" * 32}
        finally:
            process.kill()


def make_bucket(client):
    try:
        client.make_bucket(bucket_name="fleet")
    except Exception:  # noqa: BLE001  A store that is starting fails in many ways.
        return False
    return True


def ask(server, length):
    array = np.arange(length, dtype=np.float32)[None]
    with tritonclient.http.InferenceServerClient(server.http) as client:
        tensor = tritonclient.http.InferInput("arr_0", array.shape, "FP32").set_data_from_numpy(array)
        np.testing.assert_array_equal(client.infer("add", [tensor]).as_numpy("arr_0"), 2 * array)
    return [metric(server, name) for name in ("compiles_total", "remote_hits", "remote_rejections")]


def test_two_servers_share_their_code(store, tmp_path):
    process, client, variables = store
    (model := tmp_path / "add.mlir").write_text(ADD)
    with (
        serve(model, "--mode", "strict", **variables) as first,
        serve(model, "--mode", "strict", **variables) as second,
    ):
        assert [ask(first, length) for length in (2, 3, 4)][-1] == [3, 0, 0]
        assert any(metric(first, "remote_writes") == 3 or time.sleep(0.05) for _ in range(600))
        assert ask(second, 2) == [0, 1, 0]

        # Each entry is sound, and now lies under another's id.
        names = [it.object_name for it in client.list_objects(bucket_name="fleet", recursive=True)]
        for number, name in enumerate(names):
            client.fget_object(bucket_name="fleet", object_name=name, file_path=str(tmp_path / str(number)))
        for number, name in enumerate(names[1:] + names[:1]):
            client.fput_object(bucket_name="fleet", object_name=name, file_path=str(tmp_path / str(number)))
        assert ask(second, 3) == [1, 1, 1]

        process.kill()
        process.wait()
        assert ask(second, 4) == [2, 1, 1] and metric(second, "remote_failures") > 0


def test_a_process_stores_what_it_compiled_before_it_ends(store, tmp_path):
    (model := tmp_path / "add.mlir").write_text(ADD)
    program = f"""
import ctypes, luffer, numpy
session = luffer.Session({str(model)!r}, "strict")
session.run([numpy.ones((2, 2), "f")])
ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
print(session.stats()["compiles"], session.stats()["remote_hits"])"""
    variables = os.environ | store[2] | {"LUFFER_NO_CACHE": "1"}
    counts = [subprocess.check_output([sys.executable, "-c", program], env=variables).split() for _ in range(2)]
    assert counts == [[b"1", b"0"], [b"0", b"1"]]
