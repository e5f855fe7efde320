//! The fields of TensorFlow's protobuf messages that the reader uses.

use bytes::Bytes;
use luffer_hlo::Result;
use prost::Message;

use crate::textproto::{Parser, TextMessage};

/// Declares each message once for both formats. Text may also hold the fields after `skipping`.
macro_rules! messages {
    ($($name:ident { $($field:ident: $rust:ty = [$($wire:tt)*],)* } skipping [$($skipped:ident)*])*) => {$(
        #[derive(Clone, Message)]
        pub struct $name { $(#[prost($($wire)*)] pub $field: $rust,)* }

        impl TextMessage for $name {
            fn read_field(&mut self, name: &str, parser: &mut Parser) -> Option<Result<()>> {
                $(if name == stringify!($field).trim_start_matches("r#") {
                    return Some(parser.field(&mut self.$field));
                })*
                [$(stringify!($skipped)),*].contains(&name).then(|| parser.skip_field())
            }
        }
    )*};
}

messages! {
    Graph {
        node: Vec<Node> = [message, repeated, tag = "1"],
        library: Library = [message, required, tag = "2"],
        versions: Versions = [message, required, tag = "4"],
    } skipping [version debug_info]

    Versions {
        producer: i32 = [int32, tag = "1"],
    } skipping [min_consumer bad_consumers]

    Library {
        function: Vec<Function> = [message, repeated, tag = "1"],
    } skipping [gradient registered_gradients]

    Function {
        signature: Signature = [message, required, tag = "1"],
        node_def: Vec<Node> = [message, repeated, tag = "3"],
        ret: Vec<Return> = [message, repeated, tag = "4"],
        control_ret: Vec<Return> = [message, repeated, tag = "6"],
    } skipping [attr arg_attr resource_arg_unique_id]

    Signature {
        name: String = [string, tag = "1"],
        input_arg: Vec<Argument> = [message, repeated, tag = "2"],
        output_arg: Vec<Argument> = [message, repeated, tag = "3"],
    } skipping [
        attr control_output deprecation summary description is_commutative is_aggregate is_stateful
        allows_uninitialized_input is_distributed_communication
    ]

    Argument {
        name: String = [string, tag = "1"],
        number_attr: String = [string, tag = "5"],
        type_list_attr: String = [string, tag = "6"],
    } skipping [description type type_attr handle_data is_ref experimental_full_type]

    Return {
        key: String = [string, tag = "1"],
        value: String = [string, tag = "2"],
    } skipping []

    Node {
        name: String = [string, tag = "1"],
        op: String = [string, tag = "2"],
        input: Vec<String> = [string, repeated, tag = "3"],
        attr: Vec<Attribute> = [message, repeated, tag = "5"],
    } skipping [device experimental_debug_info experimental_type]

    Attribute {
        key: String = [string, tag = "1"],
        value: Value = [message, required, tag = "2"],
    } skipping []

    Value {
        list: Option<Box<List>> = [message, optional, boxed, tag = "1"],
        s: Option<Bytes> = [bytes = "bytes", optional, tag = "2"],
        i: Option<i64> = [int64, optional, tag = "3"],
        f: Option<f32> = [float, optional, tag = "4"],
        b: Option<bool> = [bool, optional, tag = "5"],
        r#type: Option<i32> = [int32, optional, tag = "6"],
        shape: Option<Shape> = [message, optional, tag = "7"],
        tensor: Option<Box<Tensor>> = [message, optional, boxed, tag = "8"],
        placeholder: Option<String> = [string, optional, tag = "9"],
        func: Option<Callee> = [message, optional, tag = "10"],
    } skipping []

    List {
        s: Vec<Bytes> = [bytes = "bytes", repeated, tag = "2"],
        i: Vec<i64> = [int64, repeated, tag = "3"],
        f: Vec<f32> = [float, repeated, tag = "4"],
        b: Vec<bool> = [bool, repeated, tag = "5"],
        r#type: Vec<i32> = [int32, repeated, tag = "6"],
        shape: Vec<Shape> = [message, repeated, tag = "7"],
        func: Vec<Callee> = [message, repeated, tag = "9"],
    } skipping [tensor]

    Callee {
        name: String = [string, tag = "1"],
        attr: Vec<Attribute> = [message, repeated, tag = "2"],
    } skipping []

    Shape {
        dim: Vec<Dimension> = [message, repeated, tag = "2"],
        unknown_rank: bool = [bool, tag = "3"],
    } skipping []

    Dimension {
        size: i64 = [int64, tag = "1"],
    } skipping [name]

    Tensor {
        dtype: i32 = [int32, tag = "1"],
        tensor_shape: Shape = [message, required, tag = "2"],
        tensor_content: Bytes = [bytes = "bytes", tag = "4"],
        float_val: Vec<f32> = [float, repeated, tag = "5"],
        double_val: Vec<f64> = [double, repeated, tag = "6"],
        int_val: Vec<i32> = [int32, repeated, tag = "7"],
        scomplex_val: Vec<f32> = [float, repeated, tag = "9"],
        string_val: Vec<Bytes> = [bytes = "bytes", repeated, tag = "8"],
        int64_val: Vec<i64> = [int64, repeated, tag = "10"],
        bool_val: Vec<bool> = [bool, repeated, tag = "11"],
        dcomplex_val: Vec<f64> = [double, repeated, tag = "12"],
        half_val: Vec<i32> = [int32, repeated, tag = "13"],
        uint32_val: Vec<u64> = [uint64, repeated, tag = "16"],
        uint64_val: Vec<u64> = [uint64, repeated, tag = "17"],
        float8_val: Bytes = [bytes = "bytes", tag = "18"],
    } skipping [version_number resource_handle_val variant_val]

    SavedModel {
        saved_model_schema_version: i64 = [int64, tag = "1"],
        meta_graphs: Vec<MetaGraph> = [message, repeated, tag = "2"],
    } skipping []

    MetaGraph {
        meta_info_def: MetaInfo = [message, required, tag = "1"],
        graph_def: Graph = [message, required, tag = "2"],
        saver_def: Saver = [message, required, tag = "3"],
        signature_def: Vec<NamedSignature> = [message, repeated, tag = "5"],
    } skipping [collection_def asset_file_def object_graph_def]

    MetaInfo {
        tags: Vec<String> = [string, repeated, tag = "4"],
    } skipping [
        meta_graph_version stripped_op_list any_info tensorflow_version tensorflow_git_version stripped_default_attrs
        function_aliases
    ]

    Saver {
        restore_op_name: String = [string, tag = "3"],
    } skipping [filename_tensor_name save_tensor_name max_to_keep sharded keep_checkpoint_every_n_hours version]

    NamedSignature {
        key: String = [string, tag = "1"],
        value: Ports = [message, required, tag = "2"],
    } skipping []

    Ports {
        inputs: Vec<NamedPort> = [message, repeated, tag = "1"],
        outputs: Vec<NamedPort> = [message, repeated, tag = "2"],
    } skipping [method_name defaults]

    NamedPort {
        key: String = [string, tag = "1"],
        value: Port = [message, required, tag = "2"],
    } skipping []

    Port {
        name: String = [string, tag = "1"],
        dtype: i32 = [int32, tag = "2"],
        tensor_shape: Option<Shape> = [message, optional, tag = "3"],
    } skipping [coo_sparse composite_tensor]
}

#[derive(Message)]
pub struct BundleHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(bool, tag = "2")]
    pub is_big_endian: bool,
}

#[derive(Message)]
pub struct BundleEntry {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, required, tag = "2")]
    pub shape: Shape,
    #[prost(uint32, tag = "3")]
    pub shard: u32,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(uint64, tag = "5")]
    pub size: u64,
    #[prost(fixed32, tag = "6")]
    pub checksum: u32,
    /// If there are any, each is an entry of its own, and this one has no bytes.
    #[prost(message, repeated, tag = "7")]
    pub slices: Vec<Slice>,
}

#[derive(Message)]
pub struct Slice {
    #[prost(message, repeated, tag = "1")]
    pub extents: Vec<Extent>,
}

#[derive(Message)]
pub struct Extent {
    #[prost(int64, tag = "1")]
    pub start: i64,
    /// `None` for all.
    #[prost(int64, optional, tag = "2")]
    pub length: Option<i64>,
}

/// XLA's `ConvolutionDimensionNumbers`.
#[derive(Message)]
pub struct ConvolutionNumbers {
    #[prost(int64, tag = "7")]
    pub input_batch: i64,
    #[prost(int64, tag = "8")]
    pub input_feature: i64,
    #[prost(int64, repeated, tag = "11")]
    pub input_spatial: Vec<i64>,
    #[prost(int64, tag = "3")]
    pub filter_input: i64,
    #[prost(int64, tag = "4")]
    pub filter_output: i64,
    #[prost(int64, repeated, tag = "6")]
    pub filter_spatial: Vec<i64>,
    #[prost(int64, tag = "9")]
    pub output_batch: i64,
    #[prost(int64, tag = "10")]
    pub output_feature: i64,
    #[prost(int64, repeated, tag = "12")]
    pub output_spatial: Vec<i64>,
}

/// XLA's `DotDimensionNumbers`.
#[derive(Message)]
pub struct DotNumbers {
    #[prost(int64, repeated, tag = "1")]
    pub lhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub rhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub lhs_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub rhs_batch: Vec<i64>,
}
