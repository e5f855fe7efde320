"""TFLite models, written operator by operator."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Subgraph:
    def __init__(self, model):
        self.model, self.index, self.own = model, len(model.own.subgraphs), schema.SubGraphT()
        self.own.tensors, self.own.inputs, self.own.outputs, self.own.operators = [], [], [], []
        model.own.subgraphs.append(self.own)

    def tensor(self, shape, dtype=np.float32, scale=None, zero=0, axis=0, data=None, is_variable=False):
        tensor = schema.TensorT()
        name = "RESOURCE" if dtype is None else np.dtype(dtype).name.upper()
        tensor.name, tensor.shape = f"t{len(self.own.tensors)}", list(shape)
        tensor.type, tensor.isVariable = getattr(schema.TensorType, name), is_variable
        if scale is not None:
            tensor.quantization, scales = schema.QuantizationParametersT(), np.atleast_1d(scale).tolist()
            tensor.quantization.scale, tensor.quantization.zeroPoint = scales, [zero] * len(scales)
            tensor.quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.own.buffers)
            self.model.own.buffers.append(schema.BufferT())
            self.model.own.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        self.own.tensors.append(tensor)
        return len(self.own.tensors) - 1

    def input(self, *arguments, **settings):
        self.own.inputs.append(self.tensor(*arguments, **settings))
        return self.own.inputs[-1]

    def output(self, *arguments, **settings):
        self.own.outputs.append(self.tensor(*arguments, **settings))
        return self.own.outputs[-1]

    def constant(self, value, dtype=None, **settings):
        value = np.asarray(value, dtype)
        return self.tensor(value.shape, value.dtype, data=value, **settings)

    def op(self, name, inputs, outputs, options=None, **fields):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), name
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self.model.own.operatorCodes), inputs, outputs
        if options:
            table = getattr(schema, f"{options}OptionsT")(**fields)
            if kind := getattr(schema.BuiltinOptions, f"{options}Options", None):
                operator.builtinOptionsType, operator.builtinOptions = kind, table
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
                operator.builtinOptions2 = table
        self.model.own.operatorCodes.append(code)
        self.own.operators.append(operator)


class Model:
    def __init__(self):
        self.own = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.main = Subgraph(self)

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.own.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path
