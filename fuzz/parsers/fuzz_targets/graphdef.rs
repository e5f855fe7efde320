#![no_main]

use luffer_fuzz_parsers::{check, compile_graph};
use luffer_graph::{Registry, tensorflow};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(tensorflow::read(bytes.to_vec().into(), Registry::standard()).and_then(|graph| compile_graph(&graph)));
});
