//! The ops that are TensorFlow's under another name.

use luffer_hlo::{ElementType, Result, Tensor, invalid};

use super::Operator;
use crate::Attribute;

/// What an op does with quantized tensors.
#[derive(Clone, Copy, PartialEq)]
pub enum Codes {
    /// It works on the codes themselves.
    Kept,
    /// It fills with zeros, so it works on the codes less their zero point.
    Centred,
    /// It is a function of the real numbers that they stand for.
    Real,
}

pub struct Alias {
    pub op: &'static str,
    pub codes: Codes,
    pub attributes: Vec<(String, Attribute)>,
    /// What is an option here and a last input there.
    pub last_input: Option<Tensor>,
}

#[rustfmt::skip]
const ON_CODES: &[(&str, &str)] = &[
    ("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin"), ("BATCH_TO_SPACE_ND", "BatchToSpaceND"), ("BITCAST", "Bitcast"),
    ("BITWISE_XOR", "BitwiseXor"), ("BROADCAST_ARGS", "BroadcastArgs"), ("BROADCAST_TO", "BroadcastTo"),
    ("CAST", "Cast"), ("DENSIFY", "Identity"), ("DEPTH_TO_SPACE", "DepthToSpace"),
    ("DYNAMIC_UPDATE_SLICE", "XlaDynamicUpdateSlice"), ("EXPAND_DIMS", "ExpandDims"), ("FILL", "Fill"),
    ("GATHER", "GatherV2"), ("GATHER_ND", "GatherNd"), ("LOGICAL_AND", "LogicalAnd"), ("LOGICAL_NOT", "LogicalNot"),
    ("LOGICAL_OR", "LogicalOr"), ("MATRIX_DIAG", "MatrixDiag"), ("MATRIX_SET_DIAG", "MatrixSetDiag"),
    ("MAXIMUM", "Maximum"), ("MINIMUM", "Minimum"), ("MIRROR_PAD", "MirrorPad"), ("ONE_HOT", "OneHot"),
    ("PACK", "Pack"), ("PAD", "PadV2"), ("PADV2", "PadV2"), ("RANDOM_STANDARD_NORMAL", "RandomStandardNormal"),
    ("RANDOM_UNIFORM", "RandomUniform"), ("RANGE", "Range"), ("RANK", "Rank"), ("REDUCE_ALL", "All"),
    ("REDUCE_ANY", "Any"), ("REDUCE_MAX", "Max"), ("REDUCE_MIN", "Min"), ("RESHAPE", "Reshape"),
    ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"), ("REVERSE_SEQUENCE", "ReverseSequence"),
    ("REVERSE_V2", "ReverseV2"), ("RIGHT_SHIFT", "RightShift"), ("SCATTER_ND", "ScatterNd"), ("SELECT", "Select"),
    ("SELECT_V2", "SelectV2"), ("SHAPE", "Shape"), ("SLICE", "Slice"), ("SPACE_TO_DEPTH", "SpaceToDepth"),
    ("SPARSE_TO_DENSE", "SparseToDense"), ("SPLIT", "Split"), ("SPLIT_V", "SplitV"), ("SQUEEZE", "Squeeze"),
    ("STRIDED_SLICE", "StridedSlice"), ("TILE", "Tile"), ("TOPK_V2", "TopKV2"), ("TRANSPOSE", "Transpose"),
    ("UNIQUE", "Unique"), ("UNPACK", "Unpack"), ("WHERE", "Where"), ("ZEROS_LIKE", "ZerosLike"),
];

#[rustfmt::skip]
const ON_REALS: &[(&str, &str)] = &[
    ("ABS", "Abs"), ("ADD_N", "AddN"), ("ATAN2", "Atan2"), ("BUCKETIZE", "Bucketize"), ("CEIL", "Ceil"),
    ("COMPLEX_ABS", "ComplexAbs"), ("COS", "Cos"), ("CUMSUM", "Cumsum"), ("ELU", "Elu"), ("EQUAL", "Equal"),
    ("EXP", "Exp"), ("FAKE_QUANT", "FakeQuantWithMinMaxArgs"), ("FLOOR", "Floor"), ("FLOOR_DIV", "FloorDiv"),
    ("FLOOR_MOD", "FloorMod"), ("GREATER", "Greater"), ("GREATER_EQUAL", "GreaterEqual"), ("IMAG", "Imag"),
    ("LESS", "Less"), ("LESS_EQUAL", "LessEqual"), ("LOCAL_RESPONSE_NORMALIZATION", "LRN"), ("LOG", "Log"),
    ("LOGISTIC", "Sigmoid"), ("LOG_SOFTMAX", "LogSoftmax"), ("NEG", "Neg"), ("NOT_EQUAL", "NotEqual"), ("POW", "Pow"),
    ("REAL", "Real"), ("REDUCE_PROD", "Prod"), ("RESIZE_BILINEAR", "ResizeBilinear"), ("RFFT2D", "RFFT2D"),
    ("ROUND", "Round"), ("RSQRT", "Rsqrt"), ("SEGMENT_SUM", "SegmentSum"), ("SIGN", "Sign"), ("SIN", "Sin"),
    ("SQRT", "Sqrt"), ("SQUARE", "Square"), ("TANH", "Tanh"), ("UNSORTED_SEGMENT_MAX", "UnsortedSegmentMax"),
    ("UNSORTED_SEGMENT_MIN", "UnsortedSegmentMin"), ("UNSORTED_SEGMENT_PROD", "UnsortedSegmentProd"),
    ("UNSORTED_SEGMENT_SUM", "UnsortedSegmentSum"),
];

macro_rules! attributes {
    ($($name:literal = $value:expr),*) => { vec![$(($name.to_owned(), Attribute::from($value))),*] };
}

pub fn find(name: &str, operator: &Operator) -> Result<Option<Alias>> {
    let lookup =
        |table: &[(&str, &'static str)], codes| table.iter().find(|(own, _)| *own == name).map(|&(_, op)| (op, codes));
    let centred = [("SPACE_TO_BATCH_ND", "SpaceToBatchND")];
    let found = lookup(ON_CODES, Codes::Kept).or(lookup(ON_REALS, Codes::Real)).or(lookup(&centred, Codes::Centred));
    let Some((op, codes)) = found else { return Ok(None) };
    Ok(Some(Alias { op, codes, attributes: attributes(name, operator)?, last_input: last_input(name, operator)? }))
}

fn output_type(operator: &Operator, output: usize) -> Result<ElementType> {
    operator.outputs.get(output).ok_or_else(|| invalid!("output {output} is missing"))?.numbers()
}

fn attributes(name: &str, operator: &Operator) -> Result<Vec<(String, Attribute)>> {
    let options = &operator.options;
    let output = |output| output_type(operator, output);
    let (int, float, flag) =
        (|field| options.int(field), |field| options.get::<f32>(field), |field| options.flag(field));
    let count = operator.outputs.len() as i64;
    Ok(match name {
        "ARG_MAX" | "ARG_MIN" => attributes!["output_type" = output(0)?],
        "BITCAST" => attributes!["type" = output(0)?],
        "BUCKETIZE" => attributes!["boundaries" = options.list::<f32>(0)?],
        "CAST" => attributes!["DstT" = output(0)?],
        "CUMSUM" => attributes!["exclusive" = flag(0)?, "reverse" = flag(1)?],
        "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH" => attributes!["block_size" = int(0)?],
        "FAKE_QUANT" => {
            attributes!["min" = float(0)?, "max" = float(1)?, "num_bits" = int(2)?, "narrow_range" = flag(3)?]
        }
        "GATHER" => attributes!["batch_dims" = int(1)?],
        "LOCAL_RESPONSE_NORMALIZATION" => {
            attributes!["depth_radius" = int(0)?, "bias" = float(1)?, "alpha" = float(2)?, "beta" = float(3)?]
        }
        "MIRROR_PAD" => attributes!["mode" = if flag(0)? { "SYMMETRIC" } else { "REFLECT" }],
        "ONE_HOT" => attributes!["axis" = int(0)?],
        "PACK" => attributes!["axis" = int(1)?],
        "RANDOM_STANDARD_NORMAL" | "RANDOM_UNIFORM" => {
            attributes!["dtype" = output(0)?, "seed" = options.get::<i64>(0)?, "seed2" = options.get::<i64>(1)?]
        }
        "REDUCE_ALL" | "REDUCE_ANY" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_PROD" => {
            attributes!["keep_dims" = flag(0)?]
        }
        "RESIZE_BILINEAR" => attributes!["align_corners" = flag(2)?, "half_pixel_centers" = flag(3)?],
        "RESIZE_NEAREST_NEIGHBOR" => attributes!["align_corners" = flag(0)?, "half_pixel_centers" = flag(1)?],
        "REVERSE_SEQUENCE" => attributes!["seq_dim" = int(0)?, "batch_dim" = int(1)?],
        "SHAPE" => attributes!["out_type" = output(0)?],
        "SPLIT" | "SPLIT_V" => attributes!["num_split" = count],
        "SQUEEZE" => attributes!["squeeze_dims" = options.ints(0)?],
        "STRIDED_SLICE" => attributes![
            "begin_mask" = int(0)?,
            "end_mask" = int(1)?,
            "ellipsis_mask" = int(2)?,
            "new_axis_mask" = int(3)?,
            "shrink_axis_mask" = int(4)?
        ],
        "TOPK_V2" => attributes!["index_type" = output(1)?],
        "UNIQUE" => attributes!["out_idx" = output(1)?],
        "UNPACK" => attributes!["num" = count, "axis" = int(1)?],
        _ => Vec::new(),
    })
}

fn last_input(name: &str, operator: &Operator) -> Result<Option<Tensor>> {
    Ok(match (name, &operator.inputs[..]) {
        ("GATHER", _) => Some(Tensor::scalar(operator.options.int(0)?)),
        // Old converters spelled a scalar's shape as one zero.
        ("RESHAPE", [_] | [_, None]) => {
            Some(Tensor::vector(Some(operator.options.ints(0)?).filter(|dims| dims != &[0]).unwrap_or_default()))
        }
        ("PAD" | "PADV2", [Some(x), _] | [Some(x), _, None]) => {
            Some(Tensor::scalar(x.quantization.as_ref().map_or(0, |it| it.zeros[0])).convert(x.held()?)?)
        }
        _ => None,
    })
}
