"""triton_peer.py MINILM.onnx: serves it as `minilm` on 127.0.0.1:8100 and 8101, with Triton over ONNX Runtime.

Needs `pip install nvidia-pytriton onnxruntime`.
"""

import sys
from typing import Any

import numpy as np
import onnxruntime
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig, TritonSecurityConfig

session = onnxruntime.InferenceSession(sys.argv[1])


def infer(requests: list[Any]) -> list[dict[str, Any]]:
    return [{"last_hidden_state": session.run(None, dict(request.data))[0]} for request in requests]


host = "127.0.0.1"
config = TritonConfig(http_address=host, http_port=8100, grpc_address=host, grpc_port=8101, allow_metrics=False)
# By default its statistics need a token, and perf_analyzer reads them.
with Triton(config=config, security_config=TritonSecurityConfig(restricted_endpoints=[])) as triton:
    inputs = [Tensor(name=port.name, dtype=np.int64, shape=(-1, -1)) for port in session.get_inputs()]
    outputs = [Tensor(name="last_hidden_state", dtype=np.float32, shape=(-1, -1, 384))]
    triton.bind("minilm", infer, inputs, outputs, config=ModelConfig(batching=False))
    triton.serve()
