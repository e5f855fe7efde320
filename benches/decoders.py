"""decoders.py FOLDER: exports the decoders that docs/performance.md times, with the tools that their users run.

SmolLM2-135M goes to NAME.onnx in each form, with the inputs of a step after 40 tokens in NAME.npz. Whisper-tiny's
decoders are downloaded. Needs optimum-onnx, onnxruntime, onnx-ir and onnxruntime-genai 0.11, whose builder accepts the
same version of transformers as Optimum.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantFormat, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from varying import tokens

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIMUM = ["optimum.commands.optimum_cli", "export", "onnx", "--task", "text-generation-with-past"]
GENAI = ["onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false", "-o"]
PAST_TOKENS = 40


def export(*command: str) -> onnx.ModelProto:
    """Runs an exporter whose last argument is its output folder."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", *command, "out", "-m", SMOLLM2], cwd=scratch, check=True)
        return onnx.load(Path(scratch, "out/model.onnx"))


def save_step(path: Path) -> None:
    offered, inputs = tokens(PAST_TOKENS, 1), {}
    for port in onnx.load(path).graph.input:
        tensor = port.type.tensor_type
        if port.name in offered:
            inputs[port.name] = offered[port.name]
        else:
            shape = (1, tensor.shape.dim[1].dim_value, PAST_TOKENS, tensor.shape.dim[3].dim_value)
            inputs[port.name] = np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    np.savez(path.with_suffix(".npz"), **inputs)


def smollm2(folder: Path) -> None:
    floats = folder / "f32.onnx"
    onnx.save(export(*OPTIMUM), floats)
    onnx.save(export(*OPTIMUM, "--dtype", "fp16"), folder / "f16.onnx")
    onnx.save(export(*GENAI), folder / "q4_gqa.onnx")
    # Without VNNI, ONNX Runtime saturates on weights that span a whole byte.
    quantize_dynamic(floats, folder / "int8.onnx", per_channel=True, reduce_range=True)
    for name, form in [("q4", QuantFormat.QOperator), ("q4_qdq", QuantFormat.QDQ)]:
        quantizer = MatMulNBitsQuantizer(
            str(floats), block_size=32, is_symmetric=True, accuracy_level=4, quant_format=form
        )
        quantizer.process()
        onnx.save(quantizer.model.model, folder / f"{name}.onnx")
    for path in folder.glob("*.onnx"):
        save_step(path)


def whisper(folder: Path) -> None:
    for name, file in [("f32", "decoder_model_merged"), ("int8", "decoder_model_merged_quantized")]:
        shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", f"onnx/{file}.onnx"), folder / f"{name}.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for write in (smollm2, whisper):
        folder = Path(sys.argv[1], write.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        write(folder)
