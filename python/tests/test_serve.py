"""The server, through Triton's own clients."""

import contextlib
import json
import queue
import subprocess
import time

import grpc
import numpy as np
import onnx
import pytest
import tritonclient.grpc
import tritonclient.http
from serving import ADD, metric, serve
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ENDLESS = """func.func @main(%n: tensor<1xf32>) -> tensor<1xf32> {
  %r = stablehlo.while(%i = %n) : tensor<1xf32> cond {
    %same = stablehlo.compare EQ, %i, %i : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xi1>
    %more = stablehlo.reshape %same : (tensor<1xi1>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.sine %i : tensor<1xf32>
    stablehlo.return %next : tensor<1xf32>
  }
  return %r : tensor<1xf32>
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "add.mlir").write_text(ADD)
    (folder / "endless.mlir").write_text(ENDLESS)
    (folder / "sum.hlo").write_text("hlo 1 @main(%x: f32[2,3], %s: f32[2,3]) { %y = add(%x, %s) return %y, %y }")
    (folder / "sum.toml").write_text("state.arr_1 = 'arr_1'")
    return folder


@pytest.fixture(scope="module")
def server(models):
    with serve(models, "--allow-loading", "--max-request-bytes", "16M") as server:
        yield server


def inputs(library, array):
    return [library.InferInput("arr_0", array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_every_call(server, protocol):
    library = getattr(tritonclient, protocol)
    as_json = {"as_json": True} if protocol == "grpc" else {}
    with library.InferenceServerClient(getattr(server, protocol)) as client:
        assert client.is_server_live() and client.is_server_ready() and not client.is_model_ready("absent")
        assert "statistics" in client.get_server_metadata(**as_json)["extensions"]
        assert client.get_model_metadata("add", **as_json)["inputs"][0]["datatype"] == "FP32"
        assert "TYPE_FP32" in str(client.get_model_config("add", **as_json))
        for array in X, np.ones((1500, 1500), np.float32), np.ones((0, 3), np.float32):
            np.testing.assert_array_equal(client.infer("add", inputs(library, array)).as_numpy("arr_0"), 2 * array)
        assert int(client.get_inference_statistics("add", **as_json)["model_stats"][0]["execution_count"]) >= 3
        client.unload_model("add")
        assert "UNAVAILABLE" in str(client.get_model_repository_index(**as_json))
        client.load_model("add")
        for array, cause in (
            (X.astype(np.int64), r"expected f32\[\?,\?\]"),
            (np.ones((3000, 3000), np.float32), "limit"),
        ):
            with pytest.raises(InferenceServerException, match=cause):
                client.infer("add", inputs(library, array))
        with pytest.raises(InferenceServerException, match="classification"):
            client.infer("add", inputs(library, X), outputs=[library.InferRequestedOutput("arr_0", class_count=2)])


def test_snapshot_of_grpc_methods(server):
    """Add to it, and take nothing away. The messages are the protocol's, and the other tests read them."""
    service, offered = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"], set()
    with grpc.insecure_channel(server.grpc) as channel:
        for method in service.methods:
            call = channel.stream_stream(f"/{service.full_name}/{method.name}")(iter([b""]), timeout=60)
            with contextlib.suppress(grpc.RpcError):
                list(call)
            if call.code() != grpc.StatusCode.UNIMPLEMENTED:
                offered.add(method.name)
    assert offered == {
        "ModelConfig",
        "ModelInfer",
        "ModelMetadata",
        "ModelReady",
        "ModelStatistics",
        "ModelStreamInfer",
        "RepositoryIndex",
        "RepositoryModelLoad",
        "RepositoryModelUnload",
        "ServerLive",
        "ServerMetadata",
        "ServerReady",
    }


def test_typed_contents(server):
    request = service_pb2.ModelInferRequest(model_name="add")
    request.inputs.add(name="arr_0", datatype="FP32", shape=[1, 2]).contents.fp32_contents.extend([1, 2])
    with grpc.insecure_channel(server.grpc) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert np.frombuffer(response.raw_output_contents[0], np.float32).tolist() == [2, 4]


def test_a_stream_keeps_its_order_and_outlives_an_error(server):
    answers = queue.Queue()
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("arr_0")))
        for step, array in enumerate([X, X, X.T, X]):
            client.async_stream_infer("sum", inputs(tritonclient.grpc, array), sequence_id=5, sequence_start=step == 0)
        first, second, error, third = (answers.get(timeout=60) for _ in range(4))
    np.testing.assert_array_equal([first, second, third], [X, 2 * X, 3 * X])
    assert "found f32[3,2]" in str(error)


def test_a_deadline_cancels_the_run(server):
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            client.infer("endless", inputs(tritonclient.grpc, X[0, :1]), client_timeout=0.2)
        assert any(metric(server, "active_runs") == 0 or time.sleep(0.05) for _ in range(1000))


def test_tls_and_a_token(models, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with (
        serve(models, "--tls-cert", certificate, "--tls-key", key, LUFFER_TOKEN="secret") as server,
        tritonclient.grpc.InferenceServerClient(server.grpc, ssl=True, root_certificates=certificate) as client,
    ):
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
            client.infer("add", inputs(tritonclient.grpc, X))
        answer = client.infer("add", inputs(tritonclient.grpc, X), headers={"authorization": "Bearer secret"})
        np.testing.assert_array_equal(answer.as_numpy("arr_0"), 2 * X)


@pytest.mark.parametrize("protocol", ["http", "json", "grpc"])
def test_strings_and_containers_are_bytes(tmp_path, protocol):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 1]>
        g (string[N] words, seq(float[1, 2]) rows) => (string[N] twice, seq(map(string, float)) scores) {
            twice = StringConcat(words, words)
            all = ConcatFromSequence<axis = 0>(rows)
            scores = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(all)
        }""")
    onnx.save(model, tmp_path / "m.onnx")
    module, binary = (
        (tritonclient.grpc, {}) if protocol == "grpc" else (tritonclient.http, {"binary_data": protocol == "http"})
    )
    inputs = [module.InferInput(name, [2], "BYTES") for name in ("words", "rows")]
    rows = [json.dumps({"shape": [1, 2], "data": data}) for data in ([1, 2], [3, 4.5])]
    for port, strings in zip(inputs, (["né", ""], rows)):
        port.set_data_from_numpy(np.array(strings, object), **binary)
    with (
        serve(tmp_path / "m.onnx") as server,
        module.InferenceServerClient(server.grpc if protocol == "grpc" else server.http) as client,
    ):
        result = client.infer(
            "m", inputs, outputs=[module.InferRequestedOutput(name, **binary) for name in ("twice", "scores")]
        )
    assert list(result.as_numpy("twice")) == [text if protocol == "json" else text.encode() for text in ("néné", "")]
    assert list(map(json.loads, result.as_numpy("scores"))) == [{"a": 1, "b": 2}, {"a": 3, "b": 4.5}]
