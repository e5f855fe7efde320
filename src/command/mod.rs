//! The `luffer` command. Each subcommand is a file with an `Args` and its `run`.
//!
//! It uses the library as any program would, and the library never uses it.

#[macro_use]
mod terminal;

mod bench;
mod cache;
mod compare;
mod compile;
mod completions;
mod explain;
mod gradient;
mod heap;
mod info;
mod inputs;
mod job;
mod ops;
mod opt;
mod outputs;
mod parse;
mod process;
mod profile;
mod progress;
mod run;
#[cfg(feature = "server")]
mod serve;
mod settings;
mod summary;
mod test;

use std::ffi::OsString;
use std::process::ExitCode;

pub use cache::listing as cache_listing;
use clap::Parser;
pub use explain::explanation;

/// Compiles and runs ONNX, TensorFlow, TFLite and StableHLO models on CPUs.
#[derive(Parser)]
#[command(name = "luffer", version, after_help = EXAMPLES)]
enum Command {
    Run(run::Args),
    Info(info::Args),
    Bench(bench::Args),
    Test(test::Args),
    Explain(explain::Args),
    Opt(opt::Args),
    Compile(compile::Args),
    #[cfg(feature = "server")]
    Serve(serve::Args),
    Cache(cache::Args),
    Ops(ops::Args),
    Completions(completions::Args),
}

const EXAMPLES: &str = "Examples:
  luffer info model.onnx
  luffer run model.onnx --input in.npz --output out.npz
  luffer bench model.onnx --random-inputs --shape input_ids=1x128";

pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    heap::keep_freed_memory();
    process::guard(|| match Command::parse_from(arguments) {
        Command::Run(args) => args.run(),
        Command::Info(args) => args.run(),
        Command::Bench(args) => args.run(),
        Command::Test(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Opt(args) => args.run(),
        Command::Compile(args) => args.run(),
        #[cfg(feature = "server")]
        Command::Serve(args) => args.run(),
        Command::Cache(args) => args.run(),
        Command::Ops(args) => args.run(),
        Command::Completions(args) => args.run(),
    })
}
