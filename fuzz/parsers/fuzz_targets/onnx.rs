#![no_main]

use luffer_fuzz_parsers::{check, compile_graph};
use luffer_graph::{Registry, onnx};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(onnx::read(bytes.to_vec().into(), Registry::standard()).and_then(|graph| compile_graph(&graph)));
});
