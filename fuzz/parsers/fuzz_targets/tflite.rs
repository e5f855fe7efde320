#![no_main]

use luffer_fuzz_parsers::{check, compile_graph};
use luffer_graph::{Opening, tflite};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let opening = Opening { takes_any: true, ..Opening::default() };
    check(tflite::read(bytes.to_vec().into(), opening).and_then(|graph| compile_graph(&graph)));
});
