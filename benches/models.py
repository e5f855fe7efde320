"""models.py FOLDER: writes the ONNX models that docs/performance.md times, each as NAME.onnx with its inputs in NAME.npz.

They go in the groups `floats`, `quantized` and `classical`. Needs onnx, onnxruntime, huggingface_hub and skl2onnx.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import numpy_helper, version_converter
from onnxruntime import quantization
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, pipeline, preprocessing

RANDOM = np.random.default_rng(0)
MINILM = "Xenova/all-MiniLM-L6-v2"
Inputs = dict[str, Any]


def place(folder: Path, name: str, inputs: Inputs) -> Path:
    """Saves the inputs, and gives the path for the model."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / f"{name}.npz", **inputs)
    return folder / f"{name}.onnx"


def sentence(length: int) -> Inputs:
    ids = RANDOM.integers(1000, 20_000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def network(name: str) -> tuple[onnx.ModelProto, Inputs]:
    """A network that the onnx package ships with placeholders for weights, which get random values here."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx")
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = stored.pop(node.input[0])
        # Vectors are positive, since some are variances.
        values = RANDOM.uniform(0.2, 1, shape) if len(shape) == 1 else RANDOM.normal(0, shape[1:].prod() ** -0.5, shape)
        stored[node.output[0]] = values.astype(np.float32)
        graph.node.remove(node)
    read = {name for node in graph.node for name in node.input}
    (image,) = (port for port in graph.input if port.name in read - stored.keys())
    weights = [numpy_helper.from_array(values, name) for name, values in stored.items() if name in read]
    graph = onnx.helper.make_graph(graph.node, name, [image], graph.output, weights)
    model = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)
    return version_converter.convert_version(model, 13), {image.name: RANDOM.random((1, 3, 224, 224), np.float32)}


def floats(folder: Path) -> None:
    speech = {"input": RANDOM.integers(1, 100, (1, 60)), "input_lengths": [60], "scales": np.array([0, 1, 0], "f4")}
    sound = {"input_features": RANDOM.standard_normal((1, 80, 3000), np.float32)}
    for name, repository, file, inputs in [
        ("minilm_16", MINILM, "onnx/model.onnx", sentence(16)),
        ("minilm_128", MINILM, "onnx/model.onnx", sentence(128)),
        ("piper_60", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", speech),
        ("whisper", "Xenova/whisper-tiny", "onnx/encoder_model.onnx", sound),
    ]:
        shutil.copyfile(hf_hub_download(repository, file), place(folder, name, inputs))
    for name in ("resnet50", "shufflenet"):
        model, inputs = network(name)
        onnx.save(model, place(folder, name, inputs))


class Calibration:
    def __init__(self, inputs: Inputs) -> None:
        self.batches = iter([inputs])

    def get_next(self) -> Inputs | None:
        return next(self.batches, None)


def quantized(folder: Path, floats: Path) -> None:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), place(folder, "minilm_128", sentence(128)))
    for name in ("resnet50", "shufflenet"):
        inputs, options = dict(np.load(floats / f"{name}.npz")), onnxruntime.SessionOptions()
        # As ONNX Runtime's guide asks, batch normalisation is folded first.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = str(folder / "folded")
        onnxruntime.InferenceSession(floats / f"{name}.onnx", options)
        for form in (quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator):
            path = place(folder, f"{name}_{form.name.lower()}", inputs)
            bytes_ = quantization.QuantType.QUInt8
            quantization.quantize_static(folded, path, Calibration(inputs), form, activation_type=bytes_)
        Path(folded).unlink()


def classical(folder: Path) -> None:
    x = RANDOM.standard_normal((2000, 30), np.float32)
    y = x[:, :5].prod(1) + x[:, 5:10].sum(1) > 0
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()
    for name, estimator in [
        ("boosted_trees", ensemble.GradientBoostingClassifier(n_estimators=300, max_depth=5, max_features=8)),
        ("forest", ensemble.RandomForestClassifier(50, random_state=0)),
        ("logistic_regression", pipeline.make_pipeline(*steps)),
    ]:
        model = to_onnx(estimator.fit(x, y.astype(np.int64)), x[:1], options={"zipmap": False})
        onnx.save(model, place(folder, name, {"X": x}))


if __name__ == "__main__":
    root = Path(sys.argv[1])
    floats(root / "floats")
    quantized(root / "quantized", root / "floats")
    classical(root / "classical")
