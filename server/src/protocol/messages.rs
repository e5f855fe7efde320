//! The messages of every call but inference. Each is declared once, for protobuf and for JSON.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize, Serializer};

use super::protobuf::InferResponse;
use super::tensor::type_name;

macro_rules! messages {
    ($($name:ident { $($(#[$serde:meta])* $field:ident: $rust:ty = [$($wire:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, Message, Serialize)]
        pub struct $name { $($(#[$serde])* #[prost($($wire)*)] pub $field: $rust,)* }
    )*};
}

messages! {
    Empty {}

    Live {
        live: bool = [bool, tag = "1"],
    }

    Ready {
        ready: bool = [bool, tag = "1"],
    }

    ServerMetadata {
        name: String = [string, tag = "1"],
        version: String = [string, tag = "2"],
        extensions: Vec<String> = [string, repeated, tag = "3"],
    }

    ModelMetadata {
        name: String = [string, tag = "1"],
        versions: Vec<String> = [string, repeated, tag = "2"],
        platform: String = [string, tag = "3"],
        inputs: Vec<TensorMetadata> = [message, repeated, tag = "4"],
        outputs: Vec<TensorMetadata> = [message, repeated, tag = "5"],
    }

    TensorMetadata {
        name: String = [string, tag = "1"],
        datatype: String = [string, tag = "2"],
        shape: Vec<i64> = [int64, repeated, tag = "3"],
    }

    ConfigResponse {
        config: ModelConfig = [message, required, tag = "1"],
    }

    ModelConfig {
        name: String = [string, tag = "1"],
        platform: String = [string, tag = "2"],
        backend: String = [string, tag = "17"],
        max_batch_size: i32 = [int32, tag = "4"],
        input: Vec<InputConfig> = [message, repeated, tag = "5"],
        output: Vec<OutputConfig> = [message, repeated, tag = "6"],
        #[serde(skip_serializing_if = "Option::is_none")]
        dynamic_batching: Option<DynamicBatching> = [message, optional, tag = "11"],
        #[serde(skip_serializing_if = "Option::is_none")]
        sequence_batching: Option<SequenceBatching> = [message, optional, tag = "13"],
    }

    InputConfig {
        name: String = [string, tag = "1"],
        #[serde(serialize_with = "by_name")]
        data_type: i32 = [int32, tag = "2"],
        dims: Vec<i64> = [int64, repeated, tag = "4"],
    }

    OutputConfig {
        name: String = [string, tag = "1"],
        #[serde(serialize_with = "by_name")]
        data_type: i32 = [int32, tag = "2"],
        dims: Vec<i64> = [int64, repeated, tag = "3"],
    }

    DynamicBatching {
        max_queue_delay_microseconds: u64 = [uint64, tag = "2"],
    }

    SequenceBatching {
        max_sequence_idle_microseconds: u64 = [uint64, tag = "1"],
    }

    Statistics {
        model_stats: Vec<ModelStatistics> = [message, repeated, tag = "1"],
    }

    ModelStatistics {
        name: String = [string, tag = "1"],
        version: String = [string, tag = "2"],
        last_inference: u64 = [uint64, tag = "3"],
        inference_count: u64 = [uint64, tag = "4"],
        execution_count: u64 = [uint64, tag = "5"],
        inference_stats: InferStatistics = [message, required, tag = "6"],
        batch_stats: Vec<BatchStatistics> = [message, repeated, tag = "7"],
    }

    InferStatistics {
        success: Total = [message, required, tag = "1"],
        fail: Total = [message, required, tag = "2"],
        queue: Total = [message, required, tag = "3"],
        compute_input: Total = [message, required, tag = "4"],
        compute_infer: Total = [message, required, tag = "5"],
        compute_output: Total = [message, required, tag = "6"],
        cache_hit: Total = [message, required, tag = "7"],
        cache_miss: Total = [message, required, tag = "8"],
    }

    BatchStatistics {
        batch_size: u64 = [uint64, tag = "1"],
        compute_input: Total = [message, required, tag = "2"],
        compute_infer: Total = [message, required, tag = "3"],
        compute_output: Total = [message, required, tag = "4"],
    }

    Total {
        count: u64 = [uint64, tag = "1"],
        ns: u64 = [uint64, tag = "2"],
    }

    Index {
        models: Vec<IndexEntry> = [message, repeated, tag = "1"],
    }

    IndexEntry {
        name: String = [string, tag = "1"],
        #[serde(skip_serializing_if = "String::is_empty")]
        version: String = [string, tag = "2"],
        state: String = [string, tag = "3"],
        reason: String = [string, tag = "4"],
    }
}

fn by_name<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&type_name(*number))
}

/// What a call about one model takes. An empty version is the newest.
#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Address {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct IndexRequest {
    #[prost(bool, tag = "2")]
    pub ready: bool,
}

/// To load or to unload.
#[derive(Message)]
pub struct ChangeRequest {
    #[prost(string, tag = "2")]
    pub model_name: String,
    #[prost(btree_map = "string, message", tag = "3")]
    pub parameters: BTreeMap<String, Empty>,
}

#[derive(Message)]
pub struct StreamResponse {
    #[prost(string, tag = "1")]
    pub error_message: String,
    #[prost(message, optional, tag = "2")]
    pub infer_response: Option<InferResponse>,
}
