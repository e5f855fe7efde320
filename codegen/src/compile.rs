//! The whole pipeline, from HLO to an artifact.

use luffer_hlo::{Computation, Result, passes};

use crate::generate::Generator;
use crate::machine::Machine;
use crate::{Artifact, Options, describe, emit, plan, rewrite, schedule};

/// A form that a program has on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// After every rewrite.
    Hlo,
    /// The fused nests of each kernel.
    Loops,
    Kernel,
    /// Of the functions that Cranelift compiles.
    Cranelift,
    Assembly,
}

enum Outcome {
    Finished(Box<Artifact>),
    Shown(String),
}

/// Runs the stages in turn, or only as far as the one to show.
fn pipeline(source: &Computation, options: &Options, shown: Option<Stage>) -> Result<Outcome> {
    macro_rules! show {
        ($stage:ident, $text:expr) => {
            if shown == Some(Stage::$stage) {
                return Ok(Outcome::Shown($text));
            }
        };
    }
    let machine = Machine::new(options.target);
    let weights = &options.weights;

    // HLO to HLO.
    let hlo = passes::optimize(source)?;
    let hlo = rewrite::fold_scales(hlo, weights)?;
    let hlo = rewrite::choose_routines(hlo, options.has_library)?;
    let hlo = rewrite::expand(hlo)?;
    let hlo = rewrite::select_algorithms(hlo, options, &machine)?;
    let hlo = rewrite::reads_first(&hlo)?.unwrap_or(hlo);
    let (hlo, arguments) = rewrite::separate_weights(hlo, weights)?;
    show!(Hlo, hlo.to_string());

    // The loop IR: fused nests over buffers, and then kernels of those.
    let plan = plan::plan(&hlo, arguments, options)?;
    let schedule = schedule::schedule(plan, &machine);
    show!(Loops, schedule.to_string());
    if options.verify {
        schedule::verify(&schedule)?;
    }
    let workspace = schedule::Workspace::new(&schedule);

    // The kernel IR: tiled and vectorised functions, and the driver that launches them.
    let generator = Generator { schedule: &schedule, workspace: &workspace, options };
    let routines = generator.routines()?;
    let program = generator.add_driver(routines)?;
    show!(Kernel, program.functions.iter().map(|function| format!("{function}\n")).collect());
    show!(Cranelift, emit::cranelift_ir(&program.functions, options.target));

    // Machine code.
    let code = emit::link(&program.functions, options)?;
    show!(Assembly, emit::disassemble(&code, options.target));

    Ok(Outcome::Finished(Box::new(describe::artifact(source, options, schedule, workspace, program, code))))
}

pub fn compile(computation: &Computation, options: &Options) -> Result<Artifact> {
    match pipeline(computation, options, None)? {
        Outcome::Finished(artifact) => Ok(*artifact),
        Outcome::Shown(_) => unreachable!("no stage was to be shown"),
    }
}

/// The program at a stage, as text for people.
pub fn dump(computation: &Computation, options: &Options, stage: Stage) -> Result<String> {
    match pipeline(computation, options, Some(stage))? {
        Outcome::Shown(text) => Ok(text),
        Outcome::Finished(_) => unreachable!("the pipeline shows every stage"),
    }
}
