//! `luffer compile`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Command};
use luffer::aot::{Build, Emit};
use luffer::{CpuLevel, Result};
use luffer_hlo::{invalid, unsupported};
use luffer_jit::sizes::spell_spans;

use crate::command::inputs::check_shapes;
use crate::command::job::{FETCH_HELP, ModelArgs};
use crate::command::parse;
use crate::command::progress::Progress;
use crate::command::settings::Settings;

/// Compile a model ahead of time, to an object file with a C header and a Rust wrapper
#[derive(clap::Args)]
#[command(mut_arg("cpu", |cpu| cpu.action(ArgAction::Append).value_delimiter(',').help(CPU_HELP)))]
#[command(after_help = "Examples:
  luffer compile model.onnx --name model --out-dir build --shape input_ids=1x128
  luffer compile model.onnx --name model --out-dir build --shape input_ids=1..4x1..256
  luffer compile model.onnx --name model --out-dir build --cpu avx512,avx2,baseline --emit shared
  luffer compile model.onnx --name model --out-dir build --target aarch64-unknown-linux-gnu
  luffer compile model.onnx --config model.toml --out-dir build")]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// What the files, functions and macros are named after
    #[arg(long, required_unless_present = "config")]
    name: Option<String>,
    /// Where the files go
    #[arg(long, value_name = "DIR", default_value = ".")]
    out_dir: PathBuf,
    /// The shape of an input, or the size of a symbolic dimension; a size may be a range such as 1..256; may repeat
    #[arg(long, value_name = "NAME=1x128", value_parser = parse::named_ranges)]
    shape: Vec<(String, Vec<RangeInclusive<usize>>)>,
    #[arg(long, value_name = "NAME", help = FETCH_HELP)]
    fetch: Vec<String>,
    /// NAME.o, libNAME.a or libNAME.so [default: object]
    #[arg(long, value_parser = parse::choice(Emit::ALL, Emit::name))]
    emit: Option<Emit>,
    /// The machine that will run the code [default: this one]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// A TOML file of these settings and of further signatures, which the options here override
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    settings: Settings,
}

const CPU_HELP: &str = "The levels to compile for, of which a call runs the best that its CPU has";

impl Args {
    pub fn run(self) -> Result<()> {
        check_shapes(&self.shape, |dims| format!("[{}]", spell_spans(dims, ", ")))
            .map_err(|error| invalid!("{error}; for several, list signatures in a --config file"))?;
        if self.settings.check_indices {
            return Err(unsupported!(
                "an object file cannot check indices; omit --check-indices and LUFFER_CHECK_INDICES"
            ));
        }
        let mut build = self.config.map_or_else(|| Ok(Build::default()), Build::from_file)?;
        build = self.name.into_iter().fold(build, Build::name);
        build = self.emit.into_iter().fold(build, Build::emit);
        build = self.target.into_iter().fold(build, Build::target);
        build = self.cpus.0.into_iter().fold(build, Build::cpus);
        build = self.settings.backend.into_iter().fold(build, Build::backend);
        build = self.shape.into_iter().fold(build, |build, (input, dims)| build.ranges(input, dims));
        if !self.fetch.is_empty() {
            build = build.fetches(self.fetch);
        }
        let progress = Progress::spinner("Compiling");
        // The code need not run here, so `--cpu` says nothing about the service that reads the model.
        let model = self.model.open(&Settings { cpu: CpuLevel::Native, ..self.settings }.service()?)?;
        let paths = build.write(&model, self.out_dir)?;
        drop(progress);
        paths.iter().try_for_each(|path| say!("{}", path.display()))
    }
}

/// Every level that the user gave to the common `--cpu`, which keeps only the first.
struct Cpus(Option<Vec<CpuLevel>>);

impl clap::FromArgMatches for Cpus {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = matches.get_many("cpu").filter(|_| matches.value_source("cpu") != Some(ValueSource::DefaultValue));
        Ok(Self(given.map(|levels| levels.copied().collect())))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|cpus| *self = cpus)
    }
}

impl clap::Args for Cpus {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
