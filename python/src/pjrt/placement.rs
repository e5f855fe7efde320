//! Where a program runs, and how its arrays are spread there, in XLA's messages.

use luffer::Result;
use luffer_hlo::sharding::Sharding;
use luffer_hlo::{invalid, unsupported};
use prost::Message;

use super::topology::{Device, Topology};

#[derive(Message)]
struct CompileOptions {
    #[prost(message, optional, tag = "3")]
    build: Option<BuildOptions>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(message, optional, tag = "9")]
    assignment: Option<Assignment>,
}

#[derive(Message)]
struct Assignment {
    #[prost(int32, tag = "1")]
    replica_count: i32,
    #[prost(int32, tag = "2")]
    partition_count: i32,
    #[prost(message, repeated, tag = "3")]
    partitions: Vec<Replicas>,
}

#[derive(Message)]
struct Replicas {
    #[prost(int64, repeated, tag = "1")]
    devices: Vec<i64>,
}

#[derive(Message)]
struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    tile_counts: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    devices: Vec<i64>,
    /// What the counts after those of the tensor's dimensions stand for.
    #[prost(int32, repeated, tag = "8")]
    further_kinds: Vec<i32>,
}

const REPLICATED: i32 = 0;
const TILED: i32 = 3;
const UNREDUCED: i32 = 6;

/// The device of each partition, from JAX's compile options.
pub fn assigned(topology: &Topology, options: &[u8]) -> Result<Vec<&'static Device>> {
    let options = CompileOptions::decode(options).map_err(|error| invalid!("expected compile options: {error}"))?;
    let BuildOptions { replicas, partitions, assignment } = options.build.unwrap_or_default();
    if replicas > 1 {
        return Err(unsupported!("Luffer runs partitions of one replica, and {replicas} replicas were asked for"));
    }
    let listed = assignment.into_iter().flat_map(|assignment| assignment.partitions).flat_map(|it| it.devices);
    match listed.collect::<Vec<_>>() {
        ids if !ids.is_empty() => ids.into_iter().map(|id| topology.device(id)).collect(),
        _ if partitions > 1 => (0..partitions).map(|id| topology.device(id)).collect(),
        _ => Ok(vec![topology.first_local()]),
    }
}

pub fn serialize_assignment(devices: &[&Device]) -> Vec<u8> {
    let partitions = devices.iter().map(|device| Replicas { devices: vec![device.id as i64] }).collect();
    Assignment { replica_count: 1, partition_count: devices.len() as i32, partitions }.encode_to_vec()
}

pub fn serialize_sharding(sharding: &Sharding, devices: usize) -> Vec<u8> {
    let (mut counts, mut further_kinds) = (sharding.counts(), Vec::new());
    let terms = sharding.unreduced.as_ref().map_or(1, |split| split.count);
    let copies = devices / counts.iter().product::<usize>() / terms;
    for (count, kind) in [(terms, UNREDUCED), (copies, REPLICATED)].into_iter().filter(|&(count, _)| count > 1) {
        if count == devices {
            return OpSharding { kind, ..OpSharding::default() }.encode_to_vec();
        }
        counts.push(count);
        further_kinds.push(kind);
    }
    let mut order: Vec<i64> = (0..devices as i64).collect();
    order.sort_by_cached_key(|&device| sharding.position(device as usize));
    let tile_counts = counts.iter().map(|&count| count as i64).collect();
    OpSharding { kind: TILED, tile_counts, devices: order, further_kinds }.encode_to_vec()
}
