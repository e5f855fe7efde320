#![no_main]

use luffer_fuzz_parsers::{check, compile_graph};
use luffer_graph::{Registry, tensorflow};

/// What stands between the graph, the index and the shard.
const BETWEEN: &[u8] = b"<next>";

fn split(bytes: &[u8]) -> (&[u8], &[u8]) {
    let found = bytes.windows(BETWEEN.len()).position(|window| window == BETWEEN);
    found.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + BETWEEN.len()..]))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (model, (index, shard)) = (split(bytes).0, split(split(bytes).1));
    let [model, index, shard] = [model, index, shard].map(|part| part.to_vec().into());
    check(tensorflow::read_saved(model, index, shard, Registry::standard()).and_then(|graph| compile_graph(&graph)));
});
