#![no_main]

use luffer_fuzz_parsers::{check, compile_module};
use luffer_hlo::stablehlo::{Module, is_bytecode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if is_bytecode(bytes) {
        check(Module::read(bytes).and_then(|module| compile_module(&module)));
    }
});
