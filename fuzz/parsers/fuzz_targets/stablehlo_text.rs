#![no_main]

use luffer_fuzz_parsers::{check, compile_module};
use luffer_hlo::stablehlo::Module;

libfuzzer_sys::fuzz_target!(|text: &str| check(Module::parse(text).and_then(|module| compile_module(&module))));
