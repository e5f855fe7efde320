"""ONNX Runtime's own ops against ONNX Runtime, over their attributes and optional inputs."""

import itertools

import luffer
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)
onnxruntime.disable_telemetry_events()
RNG = np.random.default_rng(0)


class Weight:
    def __init__(self, value):
        self.value = np.asarray(value)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def codes(dtype, *shape, bits=8):
    least = -(1 << bits - 1) if np.dtype(dtype).name.startswith("int") else 0
    return RNG.integers(least, least + (1 << bits), shape).astype(dtype)


def scales(*shape):
    return np.asarray(RNG.uniform(0.01, 0.03, shape), np.float32)


def grid(**choices):
    cases = [dict(zip(choices, values)) for values in itertools.product(*choices.values())]
    return pytest.mark.parametrize("case", cases, ids=str)


def save(path, op, inputs, outputs=("y",), domain="com.microsoft", typed=(), **attributes):
    names = ["" if value is None else f"x{position}" for position, value in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs) if name and not isinstance(x, Weight)}
    weights = [numpy_helper.from_array(x.value, name) for name, x in zip(names, inputs) if isinstance(x, Weight)]
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feeds.items()}
    ports = [helper.make_tensor_value_info(name, types[name], [None] * x.ndim) for name, x in feeds.items()]
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in outputs if name]
    for result in results:
        if result.name in typed:
            result.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(typed[result.name]))
    graph = helper.make_graph([node], op, ports, results, weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return feeds


@pytest.fixture
def check(tmp_path):
    """Compares the evaluator, code for the exact sizes and code for ranges with ONNX Runtime."""

    def run(op, inputs, outputs=("y",), tolerance=1e-4, **attributes):
        path = tmp_path / "op.onnx"
        feeds = save(path, op, inputs, outputs, **attributes)
        expected = onnxruntime.InferenceSession(path).run(None, feeds)
        for options in ({"mode": "off"}, {"mode": "strict"}, {"mode": "strict", "dynamic": list(feeds)}):
            results = luffer.Session(str(path), **options).run(feeds)
            for name, want in zip(filter(None, outputs), expected):
                got = results[name]
                assert (got.shape, got.dtype) == (want.shape, want.dtype), name
                if want.dtype.itemsize == 1:
                    # A result that is nearly half way between two codes may round to either.
                    off = np.abs(got.astype(int) - want)
                    assert off.max() <= 1 and off.mean() < 0.05, name
                else:
                    largest = np.abs(want[np.abs(want) < 1e3]).max(initial=1)
                    np.testing.assert_allclose(got, want, tolerance, tolerance * largest, err_msg=name)

    return run


def quantization(dtype):
    return [Weight(scales()), Weight(codes(dtype, bits=5))]


@grid(bits=[2, 4, 8], zeros=[None, "packed", "float"], level=[0, 4], shape=[(1, 96, 32), (11, 200, 64), (3, 48, 16)])
def test_matmul_n_bits(check, case):
    (rows, depth, block), bits, columns = case["shape"], case["bits"], 40
    blocks = -(-depth // block)
    packed = Weight(codes(np.uint8, columns, -(-blocks * bits // 8)))
    zeros = {None: None, "packed": packed, "float": Weight(floats(columns, blocks) + 2)}[case["zeros"]]
    if case["zeros"] == "float" and bits != 4:
        pytest.skip("ONNX Runtime takes float zero points only with 4 bits")
    weights = [Weight(codes(np.uint8, columns, blocks, block * bits // 8)), Weight(scales(columns, blocks)), zeros]
    inputs = [floats(2, rows, depth), *weights, None, Weight(floats(columns)) if rows > 1 else None]
    # ONNX Runtime does not quantize the rows for every layout where it may.
    tolerance = 2e-2 if case["level"] else 1e-4
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    check("MatMulNBits", inputs, tolerance=tolerance, accuracy_level=case["level"], **sizes)


def test_matmul_n_bits_with_groups_and_halves(check):
    weights, sizes = Weight(codes(np.uint8, 24, 3, 16)), {"K": 96, "N": 24, "block_size": 32}
    groups = Weight(RNG.permutation(np.arange(96, dtype=np.int32) // 32))
    check("MatMulNBits", [floats(2, 96), weights, Weight(scales(72)), None, groups], **sizes)
    halves = [floats(2, 96).astype(np.float16), weights, Weight(scales(24, 3).astype(np.float16))]
    check("MatMulNBits", halves, tolerance=2e-3, **sizes)


@grid(
    kind=[(np.uint8, 2), (np.uint8, 4), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4)], zeros=[False, True]
)
def test_gather_block_quantized(check, case):
    dtype, bits = case["kind"]
    in_byte, width = (8 // bits, 8) if dtype == np.uint8 else (1, 4)
    zeros = Weight(codes(dtype, 40, -(-3 // in_byte), bits=width)) if case["zeros"] else None
    inputs = [Weight(codes(dtype, 40, 96 // in_byte, bits=width)), np.array([[0, -1, 39], [40, 7, -41]])]
    check("GatherBlockQuantized", [*inputs, Weight(scales(40, 3)), zeros], bits=bits, block_size=32)


@grid(axes=[(0, 0), (1, 0), (1, 2), (2, 2)])
def test_gather_block_quantized_along_any_axes(check, case):
    gathered, quantized = case["axes"]
    blocks = [2 if axis == quantized else 20 for axis in range(3)]
    data, zeros = (Weight(codes(ml_dtypes.int4, *shape, bits=4)) for shape in ([20] * 3, blocks))
    inputs = [data, np.int32([17, 3]), Weight(scales(*blocks)), zeros]
    check("GatherBlockQuantized", inputs, gather_axis=gathered, quantize_axis=quantized, block_size=16)


GROUP_QUERY_OPTIONS = [
    {},
    {"scale": 0.3, "softcap": 2.0},
    {"local_window_size": 3},
    {"do_rotary": 1},
    {"do_rotary": 1, "rotary_interleaved": 1, "positions": True},
    {"packed": True, "smooth_softmax": 1},
    {"sinks": True, "bias": True},
    {"qk_output": 1},
    {"qk_output": 2},
    {"causal": 0},
]


# Each is the cache's capacity, the new tokens, and the lengths with them.
@grid(
    step=[(None, 5, [5, 5]), (6, 1, [7]), (6, 1, [7, 3]), (12, 1, [5, 8]), (4, 3, [7]), (9, 4, [4, 4])],
    with_=GROUP_QUERY_OPTIONS,
)
def test_group_query_attention(check, case):
    (capacity, steps, lengths), options = case["step"], dict(case["with_"])
    batch, total = len(lengths), max(lengths)
    parts = [floats(batch, steps, heads * 32) for heads in (4, 2, 2)]
    parts = [np.concatenate(parts, 2), None, None] if options.pop("packed", False) else parts
    past = [None if capacity is None else floats(batch, 2, capacity, 32) for _ in range(2)]
    for cache, (row, length) in itertools.product(past if capacity else [], enumerate(lengths)):
        cache[row, :, length - steps :] = np.nan
    angles = floats(16, 8)
    tables = [Weight(f(angles)) if "do_rotary" in options else None for f in (np.cos, np.sin)]
    more = {"positions": RNG.integers(0, 16, (batch, steps)), "bias": floats(1, 4, steps, total), "sinks": floats(4)}
    more = [value if options.pop(name, False) else None for name, value in more.items()]
    inputs = [*parts, *past, np.int32(lengths) - 1, np.int32(total), *tables, *more]
    outputs = ["y", "keys", "values"] + ["scores"] * ("qk_output" in options)
    check("GroupQueryAttention", inputs, outputs, num_heads=4, kv_num_heads=2, **options)


def test_a_group_query_cache_grows_in_a_state(tmp_path):
    def inputs(past, total):
        return [floats(1, 1, 32), floats(1, 1, 16), floats(1, 1, 16), *past, np.int32([total - 1]), np.int32(total)]

    path, past = tmp_path / "op.onnx", [floats(1, 1, 3, 16), floats(1, 1, 3, 16)]
    save(path, "GroupQueryAttention", inputs(past, 4), ["y", "keys", "values"], num_heads=2, kv_num_heads=1)
    state = luffer.Session(str(path), mode="strict").state({"keys": "x3", "values": "x4"})
    state["x3"], state["x4"] = past
    for total in range(4, 14):
        feeds = {f"x{position}": np.asarray(x) for position, x in enumerate(inputs(past, total))}
        expected, *past = onnxruntime.InferenceSession(path).run(None, feeds)
        got = state.run({name: x for name, x in feeds.items() if name not in ("x3", "x4")})["y"]
        np.testing.assert_allclose(got, expected, atol=1e-5)


def mask(kind, queries, keys):
    visible = np.int32(np.arange(keys) < np.array([[keys], [keys - 2]]))
    masks = {"ends": np.int32([keys, 2]), "spans": np.int32([keys, 3, 1, 0]), "keys": visible}
    return (
        np.maximum(codes(np.int32, 2, queries, keys, bits=2), 0) | np.eye(queries, keys, dtype=np.int32)
        if kind == "full"
        else masks.get(kind)
    )


@grid(mask=[None, "ends", "keys", "full"], past=[0, 3], causal=[0, 1], bias=[False, True])
def test_multi_head_attention(check, case):
    keys = 4 + case["past"]
    past = [floats(2, 2, case["past"], 8) if case["past"] else None for _ in range(2)]
    biases = [floats(48), floats(1, 2, 4, keys)] if case["bias"] else [None, None]
    inputs = [*floats(3, 2, 4, 16), biases[0], mask(case["mask"], 4, keys), biases[1], *past]
    attributes = {"scale": 0.5, "mask_filter_value": -3.0} if case["bias"] else {}
    check(
        "MultiHeadAttention", inputs, ["y", "keys", "values"], num_heads=2, unidirectional=case["causal"], **attributes
    )


def test_multi_head_attention_across_sequences(check):
    check("MultiHeadAttention", [floats(2, 3, 16), floats(2, 5, 16), floats(2, 5, 24), floats(56)], num_heads=2)
    check("MultiHeadAttention", [floats(2, 3, 16), floats(2, 2, 5, 8), floats(2, 2, 5, 8), floats(48)], num_heads=2)
    inputs = [*floats(3, 2, 1, 16), None, None, floats(2, 2, 1, 4), *floats(2, 2, 2, 3, 8)]
    check("MultiHeadAttention", inputs, ["y", "keys", "values", "scores"], typed={"scores": np.float32}, num_heads=2)


@grid(mask=[None, "ends", "spans", "keys", "full"], past=[0, 3], causal=[0, 1])
def test_attention(check, case):
    past = floats(2, 2, 2, case["past"], 8) if case["past"] else None
    masked, outputs = mask(case["mask"], 4, 4 + case["past"]), ["y", "present"] if case["past"] else ["y"]
    options = {"num_heads": 2, "unidirectional": case["causal"]}
    bias = None if case["past"] else floats(2, 2, 4, 4)
    check(
        "Attention",
        [floats(2, 4, 12), Weight(floats(12, 48) / 3), Weight(floats(48)), masked, past, bias],
        outputs,
        **options,
    )
    columns = [48] * case["causal"]
    weights = [Weight(codes(np.int8, 36, 48, bits=7)), Weight(floats(48)), scales(), Weight(scales(*columns) / 4)]
    zeros = [np.uint8(120), Weight(codes(np.int8, *columns, bits=3))]
    check("QAttention", [codes(np.uint8, 2, 4, 36), *weights, masked, *zeros, past], outputs, **options)


def test_attention_with_wider_values(check):
    inputs = [floats(2, 4, 12), Weight(floats(12, 56) / 3), Weight(floats(56))]
    check("Attention", inputs, num_heads=2, qkv_hidden_sizes=[16, 16, 24], scale=0.2)


@grid(shape=[(2, 3, 32), (2, 2, 3, 16)], interleaved=[0, 1], rotated=[0, 8], start=[False, True])
def test_rotary_embedding(check, case):
    angles = floats(10, (case["rotated"] or 16) // 2)
    places = np.array([4]) if case["start"] else RNG.integers(0, 10, (2, 3))
    sizes = {"rotary_embedding_dim": 8, "num_heads": 2} if case["rotated"] else {}
    inputs = [floats(*case["shape"]), places, Weight(np.cos(angles)), Weight(np.sin(angles))]
    check("RotaryEmbedding", inputs, interleaved=case["interleaved"], **sizes)


@grid(skip=[(2, 3, 40), (1, 3, 40), (3, 40)], bias=[False, True])
def test_layer_norms(check, case):
    x, bias, outputs = (
        [floats(2, 3, 40), floats(*case["skip"]), floats(40)],
        [floats(40)] * case["bias"],
        ["y", "", "", "sum"],
    )
    check("SkipSimplifiedLayerNormalization", x + bias, outputs, epsilon=0.1)
    check("SkipLayerNormalization", x + bias + bias, outputs)
    last = [floats(*case["skip"][-1 - case["bias"] :])]
    check("SimplifiedLayerNormalization", x[:1] + last, ["y", "inverse"], domain="", axis=-1 - case["bias"])


@grid(segments=[False, True], mask=[None, "keys"], places=[None, (2, 4), (1, 4)])
def test_embed_layer_norm(check, case):
    ids = [np.int32(RNG.integers(0, size, (2, 4))) for size in (30, 2)]
    ids[1] = ids[1] if case["segments"] else None
    places = case["places"] and np.int32(RNG.integers(0, 9, case["places"]))

    def tables(make):
        return [
            Weight(make(30, 16)),
            Weight(make(9, 16)),
            Weight(make(2, 16)) if case["segments"] else None,
            Weight(make(16)),
            Weight(make(16)),
        ]

    check("EmbedLayerNormalization", [*ids, *tables(floats), mask(case["mask"], 4, 4), places], ["y", "lengths", "sum"])
    parameters = [
        Weight(make()) if case["segments"] or at != 2 else None
        for make in (scales, lambda: codes(np.uint8))
        for at in range(5)
    ]
    inputs = [*ids, *tables(lambda *shape: codes(np.uint8, *shape)), mask(case["mask"], 4, 4), *parameters]
    check("QEmbedLayerNormalization", inputs, ["y", "lengths"])


ACTIVATIONS = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2], "HardSigmoid": [0.3, 0.4]}


@grid(activation=[*ACTIVATIONS.items(), ("Clip", [-0.5, 1.0])], residual=[False, True])
def test_fused_conv(check, case):
    name, parameters = case["activation"]
    inputs = [
        floats(2, 4, 7, 7),
        Weight(floats(6, 2, 3, 3)),
        Weight(floats(6)),
        floats(2, 6, 4, 4) if case["residual"] else None,
    ]
    given = {"activation_params": parameters} if parameters else {}
    check("FusedConv", inputs, activation=name, group=2, strides=[2, 2], pads=[1] * 4, **given)


@grid(
    activation=[
        *ACTIVATIONS.items(),
        ("Elu", [0.5]),
        ("Softplus", []),
        ("Softsign", []),
        ("ThresholdedRelu", [0.3]),
        ("ScaledTanh", [2.0, 0.5]),
    ]
)
def test_fused_gemm(check, case):
    name, parameters = case["activation"]
    given = dict(zip(["activation_alpha", "activation_beta"], parameters))
    check(
        "FusedGemm",
        [floats(5, 3), Weight(floats(4, 5)), floats(4)],
        activation=name,
        transA=1,
        transB=1,
        alpha=0.5,
        beta=2.0,
        **given,
    )


@grid(dtype=[np.int8, np.uint8], columns=[(), (24,)], zeros=[False, True], bias=[False, True])
def test_integer_products(check, case):
    # Seven bits, since ONNX Runtime's own sums saturate without VNNI.
    weights, scale = Weight(codes(case["dtype"], 50, 24, bits=7)), Weight(scales(*case["columns"]))
    zero = Weight(codes(case["dtype"], *case["columns"], bits=4))
    zeros, bias = [np.uint8(99), zero] if case["zeros"] else [None, None], Weight(floats(24)) if case["bias"] else None
    check("DynamicQuantizeMatMul", [floats(2, 3, 50), weights, scale, zeros[1], bias])
    check("MatMulIntegerToFloat", [codes(np.uint8, 2, 3, 50), weights, scales(), scale, *zeros, bias])
    result = [Weight(np.float32(0.3)), Weight(np.uint8(128))] if case["zeros"] else []
    bias = Weight(codes(np.int32, 24, bits=12)) if case["bias"] else None
    flipped = {"transA": 1, "transB": 1, "alpha": 0.5} if case["bias"] else {}
    x, weights = (codes(np.uint8, 50, 3), Weight(weights.value.T)) if flipped else (codes(np.uint8, 3, 50), weights)
    check("QGemm", [x, *quantization(np.uint8), weights, scale, zero, bias, *result], **flipped)


@grid(direction=["forward", "reverse", "bidirectional"], columns=[(), (128,)], optional=[False, True])
def test_dynamic_quantize_lstm(check, case):
    ways = 1 + (case["direction"] == "bidirectional")
    weights = [Weight(codes(np.int8, ways, depth, 128, bits=7)) for depth in (40, 32)]
    state = [floats(ways, 1, 32) / 2 for _ in range(2)]
    optional = (
        [Weight(floats(ways, 256)), np.int32([5]), *state, Weight(floats(ways, 96))] if case["optional"] else [None] * 5
    )
    parameters = [
        Weight(x)
        for _ in range(2)
        for x in (scales(ways, *case["columns"]) / 4, np.zeros((ways, *case["columns"]), np.int8))
    ]
    inputs = [floats(5, 1, 40), *weights, *optional, *parameters]
    check("DynamicQuantizeLSTM", inputs, ["y", "h", "c"], 5e-3, hidden_size=32, direction=case["direction"])


@grid(dtype=[np.int8, np.uint8])
def test_linear_family(check, case):
    dtype = case["dtype"]

    def tensor(*shape):
        return [codes(dtype, *shape), *quantization(dtype)]

    result = quantization(dtype)
    for op in ("QLinearAdd", "QLinearMul"):
        check(op, [*tensor(2, 3, 20), *tensor(3, 1), *result])
        check(op, [*tensor(50), *tensor(50), result[0]])
    check("QLinearSigmoid", [*tensor(4, 30), *result])
    check("QLinearLeakyRelu", [*tensor(4, 30), *result], alpha=0.2)
    lowest = [Weight(np.float32(1 / 256)), Weight(dtype(np.iinfo(dtype).min))]
    for opset, axis in ((13, 1), (13, -1), (11, 1)):
        check("QLinearSoftmax", [*tensor(4, 5, 6), *lowest], opset=opset, axis=axis)
    for last, padding in itertools.product((0, 1), repeat=2):
        window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "count_include_pad": padding}
        check("QLinearAveragePool", [*tensor(2, 6, 7, 8), *result], channels_last=last, **window)
        check("QLinearGlobalAveragePool", [*tensor(2, 20, 7, 20), *result], channels_last=last)
        x = tensor(1, 8, 8, 8)
        weights = [
            Weight(codes(np.int8, 8, 8 >> 3 * padding, 3, 3, bits=7)),
            Weight(scales(8) / 9),
            Weight(np.zeros(8, np.int8)),
        ]
        inputs = [*x, *weights, *result, Weight(codes(np.int32, 8, bits=12))]
        check("QLinearConv", inputs, channels_last=last, pads=[1] * 4, group=1 << 3 * padding)
    check("QLinearConcat", [*result, *tensor(2, 30), *tensor(2, 5)], axis=-1)
    check("QLinearWhere", [floats(3, 20) > 0, *tensor(3, 20), *tensor(20), *result])


@grid(dtype=[np.int8, np.uint8, np.int16, np.uint16], shape=[(), (3,)])
def test_quantize_and_dequantize(check, case):
    parameters = [Weight(scales(*case["shape"])), Weight(codes(case["dtype"], *case["shape"], bits=5))]
    check("QuantizeLinear", [floats(2, 3, 4), *parameters], axis=1)
    check("DequantizeLinear", [codes(case["dtype"], 2, 3, 4), *parameters], axis=1)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("GroupQueryAttention", {"sliding_window_cache": 1}, "'sliding_window_cache' is supported only as 0"),
        ("Attention", {"do_rotary": 1, "num_heads": 1}, "'do_rotary' is supported only as 0"),
        ("FusedGemm", {"activation": "Wave"}, "activation 'Wave' is not supported"),
        ("BiasGelu", {"novel": 1}, "attribute 'novel' is not supported"),
        ("MatMulBnb4", {}, "quantize to MatMulNBits"),
        ("BeamSearch", {}, "export the decoder alone"),
        ("NhwcMaxPool", {}, "ORT_ENABLE_EXTENDED"),
    ],
)
def test_what_is_not_implemented_is_refused_with_advice(tmp_path, op, attributes, message):
    feeds = save(tmp_path / "op.onnx", op, [floats(3, 3), floats(3, 3)], **attributes)
    with pytest.raises(Exception, match=message):
        luffer.Session(str(tmp_path / "op.onnx"), mode="strict").run(feeds)
