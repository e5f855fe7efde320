"""TFLite's ops against LiteRT's reference kernels. Each model runs twice, so that its state counts."""

import luffer
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flat import Model, Subgraph, schema

RNG = np.random.default_rng(0)
CODES = pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])


def draw(shape, dtype=np.float32):
    if np.dtype(dtype).kind == "f":
        return (RNG.standard_normal(shape) / 2).astype(dtype)
    return RNG.integers(max(np.iinfo(dtype).min + 1, -30000), min(np.iinfo(dtype).max, 30000), shape, dtype, True)


def quantized(dtype, span):
    """The settings of a tensor whose values span about so much."""
    if dtype == np.float32:
        return {}
    zero = {np.int8: RNG.integers(-20, 20), np.uint8: RNG.integers(100, 150), np.int16: 0}[dtype]
    return {"dtype": dtype, "scale": span * RNG.uniform(0.8, 1.2) / 256 ** np.dtype(dtype).itemsize, "zero": zero}


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def check(model, tmp_path):
    def run(levels=0, tolerance=1e-5, given=None):
        path = model.save(tmp_path / "model.tflite")
        for mode in ("strict", "off"):
            peer = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
            peer.allocate_tensors()
            session = luffer.Session(path, mode)
            for _ in range(2):
                inputs = given or [draw(port["shape"], port["dtype"]) for port in peer.get_input_details()]
                for port, x in zip(peer.get_input_details(), inputs):
                    peer.set_tensor(port["index"], x)
                peer.invoke()
                for port, found in zip(peer.get_output_details(), session.run(inputs), strict=True):
                    expected = peer.get_tensor(port["index"])
                    assert expected.size < 4 or len(np.unique(expected)) > 1
                    bound = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else levels
                    np.testing.assert_allclose(found, expected, rtol=0, atol=bound, strict=True)

    return run


def weights_and_bias(g, shape, axis, source, is_hybrid=False):
    if not source and not is_hybrid:
        return g.constant(draw(shape)), g.constant(draw(shape[axis]))
    if source.get("dtype") == np.uint8:
        weights, scales = g.constant(draw(shape, np.uint8), scale=0.003, zero=121), np.float32(0.003)
    else:
        scales = np.float32(RNG.uniform(0.001, 0.004, shape[axis]))
        scales[0] *= RNG.choice([1, 1e-3])
        weights = g.constant(draw(shape, np.int8), scale=scales, axis=axis)
    if is_hybrid:
        return weights, g.constant(draw(shape[axis]))
    wide = np.int64 if source["dtype"] == np.int16 else np.int32
    return weights, g.constant(draw(shape[axis], wide) // 8, scale=scales * np.float32(source["scale"]))


@pytest.mark.parametrize("dtype", [np.float32, "hybrid", np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("layer", ["conv", "depthwise", "transposed", "dense"])
def test_layers(model, check, layer, dtype):
    g, is_hybrid = model.main, dtype == "hybrid"
    source, target = (quantized(np.float32 if is_hybrid else dtype, span) for span in (4, 12))
    x, window = g.input([2, 9, 8, 16], **source), {"strideW": 2, "strideH": 1, "padding": schema.Padding.SAME}
    shape = {"depthwise": (1, 3, 2, 32), "dense": (24, 16)}.get(layer, (24, 3, 2, 16))
    weights, bias = weights_and_bias(g, shape, 3 if layer == "depthwise" else 0, source, is_hybrid)
    y = [g.output([], **target)]
    if layer == "conv":
        g.op("CONV_2D", [x, weights, bias], y, "Conv2D", fusedActivationFunction=3, dilationHFactor=2, **window)
    elif layer == "depthwise":
        g.op("DEPTHWISE_CONV_2D", [x, weights, bias], y, "DepthwiseConv2D", depthMultiplier=2, **window)
    elif layer == "transposed":
        g.op("TRANSPOSE_CONV", [g.constant([2, 9, 16, 24], np.int32), weights, x, bias], y, "TransposeConv", **window)
    else:
        g.op("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnected", keepNumDims=True, fusedActivationFunction=1)
    check()


@CODES
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "PRELU", "SQUARED_DIFFERENCE", "BATCH_MATMUL", "CONCATENATION"])
def test_codes_of_two_inputs(model, check, op, dtype):
    if (op, dtype) in [
        ("PRELU", np.int16), ("SQUARED_DIFFERENCE", np.uint8), ("SQUARED_DIFFERENCE", np.int16),
        ("BATCH_MATMUL", np.uint8), ("CONCATENATION", np.int8), ("CONCATENATION", np.int16),
    ]:  # fmt: skip
        pytest.skip("LiteRT has no such kernel")
    g, options = model.main, {"BATCH_MATMUL": "BatchMatMul", "CONCATENATION": "Concatenation"}.get(op, op.title())
    inputs = [g.input([3, 40, 40], **quantized(dtype, span)) for span in (4, 3)]
    g.op(op, inputs, [g.output([], **quantized(dtype, 9))], options if hasattr(schema, f"{options}Options") else None)
    check()


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("op", "options", "fields", "more"),
    [
        ("RELU6", None, {}, None),
        ("RELU_N1_TO_1", None, {}, None),
        ("HARD_SWISH", None, {}, None),
        ("LEAKY_RELU", "LeakyRelu", {"alpha": 0.3}, None),
        ("MEAN", "Reducer", {"keepDims": True}, [1, -2]),
        ("SUM", "Reducer", {}, [0]),
    ],
)
def test_codes_that_change_their_scale(model, check, dtype, op, options, fields, more):
    g = model.main
    inputs = [g.input([2, 7, 5, 30], **quantized(dtype, 16)), *([g.constant(more, np.int32)] if more else [])]
    g.op(op, inputs, [g.output([], **quantized(dtype, 11))], options, **fields)
    check()


POOL = {"strideW": 2, "strideH": 3, "filterWidth": 3, "filterHeight": 4, "fusedActivationFunction": 1}


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int16])
@pytest.mark.parametrize(
    ("op", "options", "fields", "more"),
    [
        ("AVERAGE_POOL_2D", "Pool2D", POOL, []),
        ("MAX_POOL_2D", "Pool2D", POOL, []),
        ("RESIZE_BILINEAR", "ResizeBilinear", {"halfPixelCenters": True}, [[17, 4]]),
        ("RESIZE_BILINEAR", "ResizeBilinear", {"alignCorners": True}, [[5, 11]]),
        ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", {"halfPixelCenters": True}, [[17, 4]]),
        ("PAD", None, {}, [[[0, 0], [1, 2], [0, 1], [0, 0]]]),
        ("SPACE_TO_BATCH_ND", None, {}, [[2, 3], [[1, 0], [0, 1]]]),
    ],
)
def test_codes_that_keep_their_scale(model, check, dtype, op, options, fields, more):
    g, settings = model.main, quantized(dtype, 8)
    inputs = [g.input([2, 7, 5, 6], **settings), *(g.constant(value, np.int32) for value in more)]
    g.op(op, inputs, [g.output([], **settings)], options, **fields)
    check()


@pytest.mark.parametrize(("op", "scale", "zero"), [("SOFTMAX", 256, -128), ("LOGISTIC", 256, -128), ("TANH", 128, 0)])
def test_functions_of_codes_are_within_a_level(model, check, op, scale, zero):
    g = model.main
    x, y = g.input([50, 9], **quantized(np.int8, 10)), g.output([], np.int8, 1 / scale, zero)
    g.op(op, [x], [y], "Softmax" if op == "SOFTMAX" else None, beta=1.0)
    check(levels=1)


def lstm_weights(g, is_full):
    """A full cell has peepholes and a projection, and couples its input gate to forgetting."""
    outputs = 3 if is_full else 6

    def four(*shape):
        return [-1 if is_full else g.constant(draw(shape)), *(g.constant(draw(shape)) for _ in range(3))]

    peepholes = four(6)[:3] if is_full else [-1] * 3
    projection = [g.constant(draw((3, 6))), g.constant(draw(3))] if is_full else [-1] * 2
    states = [g.tensor([2, size], is_variable=True) for size in (outputs, 6)]
    return four(6, 5) + four(6, outputs) + peepholes + four(6) + projection, states, four(6) if is_full else []


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("form", ["step", "time first", "batch first", "both ways"])
def test_lstm(model, check, form, is_full):
    g, fields = model.main, {"fusedActivationFunction": 4, "cellClip": 0.8, "projClip": 0.5}
    x = g.input({"step": [2, 5], "batch first": [2, 4, 5]}.get(form, [4, 2, 5]))
    weights, states, norms = lstm_weights(g, is_full)
    if form == "step":
        g.op("LSTM", [x, *weights, *states, *norms], [g.output([])], "LSTM", **fields)
    elif form == "both ways":
        more_weights, more_states, _ = lstm_weights(g, is_full)
        inputs = [x, *weights, *more_weights, *states, *more_states, *[-1] * 9]
        g.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [g.output([]), g.output([])], "BidirectionalSequenceLSTM", **fields)
    else:
        inputs, fields["timeMajor"] = [x, *weights, *states, *norms], form == "time first"
        g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [g.output([])], "UnidirectionalSequenceLSTM", **fields)
    check(tolerance=1e-4)


def test_simple_cells(model, check):
    g, fields = model.main, {"fusedActivationFunction": 4}

    def cell():
        return [*(g.constant(draw(shape)) for shape in [(6, 5), (6, 6), 6]), g.tensor([2, 6], is_variable=True)]

    x, xs = g.input([2, 5]), g.input([2, 4, 5])
    g.op("RNN", [x, *cell()], [g.output([])], "RNN", **fields)
    g.op("UNIDIRECTIONAL_SEQUENCE_RNN", [xs, *cell()], [g.output([])], "SequenceRNN", **fields)
    inputs, merged = [xs, *cell(), *cell(), -1, -1, -1], fields | {"mergeOutputs": True}
    g.op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [g.output([])], "BidirectionalSequenceRNN", **merged)
    filters = [*(g.constant(draw(shape)) for shape in [(8, 5), (8, 3), 4]), g.tensor([2, 24], is_variable=True)]
    g.op("SVDF", [x, *filters], [g.output([])], "SVDF", rank=2, fusedActivationFunction=1)
    check(tolerance=1e-4)


def test_stablehlo_and_dilation(model, check):
    g, body = model.main, Subgraph(model)
    body.op("STABLEHLO_ADD", [body.input([]), body.input([])], [body.output([])])
    x, zero, rows = g.input([5, 4]), g.constant(0.0, np.float32), g.constant([[3], [0], [3]], np.int32)
    g.op("DILATE", [x, g.constant([2, 3], np.int32), g.constant(7.0, np.float32)], [g.output([])])
    margins = {"edgePaddingLow": [1, -1], "edgePaddingHigh": [0, 2], "interiorPadding": [1, 0]}
    g.op("STABLEHLO_PAD", [x, zero], [g.output([])], "StablehloPad", **margins)
    window = {"windowDimensions": [2, 2], "windowStrides": [1, 2], "baseDilations": [2, 1], "windowDilations": [1, 2]}
    window |= {"padding": [1, 0, 0, 1], "bodySubgraphIndex": body.index}
    g.op("STABLEHLO_REDUCE_WINDOW", [x, zero], [g.output([])], "StablehloReduceWindow", **window)
    taking = {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0], "sliceSizes": [1, 4]}
    g.op("STABLEHLO_GATHER", [x, rows], [g.output([3, 4])], "StablehloGather", indexVectorDim=1, **taking)
    putting = {"updateWindowDims": [1], "insertedWindowDims": [0], "scatterDimsToOperandDims": [0], "indexVectorDim": 1}
    putting["updateComputationSubgraphIndex"] = body.index
    g.op("STABLEHLO_SCATTER", [x, rows, g.input([3, 4])], [g.output([5, 4])], "StablehloScatter", **putting)
    check()


def test_a_variable_is_initialized_once_and_written_in_a_loop(model, check):
    g, start, condition, body = model.main, Subgraph(model), Subgraph(model), Subgraph(model)

    def handle(graph):
        graph.op("VAR_HANDLE", [], [found := graph.tensor([], None)], "VarHandle", container="", sharedName="total")
        return found

    start.op("ASSIGN_VARIABLE", [handle(start), start.constant(draw(3))], [])
    count, _ = condition.input([1], np.int32), condition.input([3])
    condition.op("LESS", [count, condition.constant([3], np.int32)], [condition.output([1], bool)])
    count, x, total = body.input([1], np.int32), body.input([3]), handle(body)
    body.op("ADD", [count, body.constant([1], np.int32)], [body.output([1], np.int32)], "Add")
    body.op("READ_VARIABLE", [total], [old := body.tensor([3])])
    body.op("SUB", [x, old], [new := body.output([3])], "Sub")
    body.op("ASSIGN_VARIABLE", [total, new], [])
    g.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    inputs, outputs = [g.constant([0], np.int32), g.input([3])], [g.tensor([1], np.int32), g.tensor([3])]
    g.op("WHILE", inputs, outputs, "While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    g.op("READ_VARIABLE", [handle(g)], [g.output([3])])
    check()


def test_lookups(model, check):
    g = model.main
    ids, table = g.input([4], np.int32), g.constant(draw((6, 3), np.int8), scale=RNG.uniform(0.1, 1, 6))
    g.op("EMBEDDING_LOOKUP", [ids, table], [g.output([])])
    inputs = [ids, g.constant([1, 5, 9], np.int32), g.constant(draw((3, 2)))]
    g.op("HASHTABLE_LOOKUP", inputs, [g.output([]), g.output([], np.uint8)])
    check(given=[np.int32([5, 0, 1, 5])])


def test_what_is_not_supported_is_named(model, tmp_path):
    g = model.main
    for op in ("TFLite_Detection_PostProcess", "FlexStringLower", "SKIP_GRAM"):
        g.op(op, [g.input([1])], [g.output([1])])
    with pytest.raises(luffer.Error, match="FlexStringLower, SKIP_GRAM, TFLite_Detection_PostProcess"):
        luffer.Session(model.save(tmp_path / "model.tflite"))


def test_a_damaged_file_is_an_error(model, tmp_path):
    g = model.main
    g.op("FULLY_CONNECTED", [g.input([1, 4]), g.constant(draw((2, 4)))], [g.output([1, 2])], "FullyConnected")
    whole = model.save(path := tmp_path / "model.tflite").read_bytes()
    for length in range(0, len(whole) - 64, 16):
        path.write_bytes(whole[:length])
        with pytest.raises(luffer.Error, match=r"model\.tflite: .*(truncated|not a TFLite model)"):
            luffer.Session(path)
