#![no_main]

use luffer_fuzz_parsers::{check, compile_graph};
use luffer_graph::{Registry, tensorflow};

libfuzzer_sys::fuzz_target!(|text: &str| {
    check(tensorflow::read_text(text, Registry::standard()).and_then(|graph| compile_graph(&graph)));
});
