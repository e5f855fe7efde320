#![no_main]

use luffer_fuzz_parsers::{check, compile};

libfuzzer_sys::fuzz_target!(|text: &str| check(
    luffer_hlo::text::parse(text).and_then(|computation| compile(&computation))
));
