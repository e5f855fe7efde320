"""tflite_models.py FOLDER: converts Keras's image networks, with random weights, for `tflite.py`. Needs tensorflow-cpu."""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def convert(model: Any, quantize: bool) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if quantize:
        images = np.random.default_rng(0).uniform(-1, 1, (4, 1, *model.input_shape[1:])).astype(np.float32)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image] for image in images)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


def network(name: str) -> Any:
    """Its batch normalisations take the statistics of a batch, without which the activations would vanish."""
    model = getattr(keras.applications, name)(weights=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
    model(keras.random.uniform((4, *model.input_shape[1:]), -1, 1), training=True)
    return model


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)
    for name, quantize in [("MobileNetV2", False), ("MobileNetV2", True), ("EfficientNetB0", False)]:
        (folder / f"{name}_{'int8' if quantize else 'f32'}.tflite").write_bytes(convert(network(name), quantize))
