//! A program under test carries its data: each input is a constant whose source names its [`Role`].
//!
//! So a failure is one file of HLO text, and shrinking needs to know nothing of inputs.

use luffer_hlo::size::Boundary;
use luffer_hlo::{Builder, Computation, Instruction, Op, Result, Source, Tensor, Value, Values};

use crate::oracle::Ball;

/// The target of a custom call that returns its operands.
pub const COPY: &str = "copy";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Constant,
    Argument,
    /// An argument whose memory a result of its shape may take.
    Donated,
    Weight,
}

impl Role {
    const NAMES: [(Self, &str); 3] =
        [(Self::Argument, "argument"), (Self::Donated, "donated"), (Self::Weight, "weight")];

    pub fn of(instruction: &Instruction) -> Self {
        let named = Self::NAMES.into_iter().find(|&(_, name)| instruction.source.name() == Some(name));
        named.filter(|_| matches!(instruction.op, Op::Constant(_))).map_or(Self::Constant, |(role, _)| role)
    }

    pub fn introduce(self, b: &Builder, tensor: Tensor) -> Result<Value> {
        let named = Self::NAMES.into_iter().find(|&(role, _)| role == self);
        b.set_source(named.map_or_else(Source::default, |(_, name)| Source::new(name)));
        let value = b.constant(tensor);
        b.set_source(Source::default());
        value
    }
}

/// A program as the compiler sees it: with parameters in place of its inputs.
pub struct Call {
    pub computation: Computation,
    /// With run-time sizes, the true ones.
    pub boundary: Option<Boundary>,
    pub runs: Vec<Run>,
    pub weights: Vec<usize>,
    pub donations: Vec<(usize, usize)>,
}

/// One call of a program, and what it must give.
pub struct Run {
    /// The value of each symbol.
    pub sizes: Vec<usize>,
    pub arguments: Vec<Tensor>,
    pub expected: Vec<Ball>,
}

impl Call {
    pub fn new(program: &Computation, expected: Vec<Ball>) -> Result<Self> {
        let inputs = program.instructions().iter().filter(|instruction| Role::of(instruction) != Role::Constant);
        let (roles, arguments): (Vec<_>, Vec<_>) =
            inputs.filter_map(|input| Some((Role::of(input), program.constant(input.result())?.clone()))).unzip();
        let (b, parameters) = Builder::new(arguments.iter().map(|argument| argument.shape().clone()))?;
        let mut parameters = parameters.into_iter();
        let results = replay(&b, program, &[], |_, instruction, _| {
            (Role::of(instruction) != Role::Constant).then(|| Ok(parameters.next().into_iter().collect()))
        })?;

        let having = |role| (0..roles.len()).filter(|&parameter| roles[parameter] == role).collect::<Vec<_>>();
        let mut donors = having(Role::Donated);
        let donate = |(result, shape)| {
            let donor = donors.iter().position(|&donor| arguments[donor].shape() == shape)?;
            Some((donors.remove(donor), result))
        };
        let donations = program.result_shapes().enumerate().filter_map(donate).collect();
        let runs = vec![Run { sizes: Vec::new(), arguments, expected }];
        Ok(Self { computation: b.finish(results)?, boundary: None, runs, weights: having(Role::Weight), donations })
    }
}

/// Copies `computation` to `b`, and gives its results. `replace` takes each instruction's position, the instruction and
/// its new operands, and may give values to stand for its results.
pub fn replay(
    b: &Builder,
    computation: &Computation,
    arguments: &[Value],
    mut replace: impl FnMut(usize, &Instruction, &[Value]) -> Option<Result<Values>>,
) -> Result<Vec<Value>> {
    let mut copies: Vec<_> = arguments.iter().copied().map(Some).collect();
    for (position, instruction) in computation.instructions().iter().enumerate() {
        let operands: Values = instruction.operands.iter().filter_map(|operand| copies[operand.index()]).collect();
        b.set_source(instruction.source.clone());
        let results =
            replace(position, instruction, &operands).unwrap_or_else(|| b.push(instruction.op.clone(), &operands))?;
        copies.extend((0..instruction.results.len()).map(|result| results.get(result).copied()));
    }
    Ok(computation.results().iter().filter_map(|result| copies[result.index()]).collect())
}

/// The computation without the instructions that no result needs.
pub fn pruned(computation: &Computation) -> Result<Computation> {
    let mut live = vec![false; computation.instructions().len()];
    let mut pending = computation.results().to_vec();
    while let Some(value) = pending.pop() {
        if let Some(position) = computation.position(value).filter(|&position| !live[position]) {
            live[position] = true;
            pending.extend(&computation.instructions()[position].operands);
        }
    }
    let (b, parameters) = Builder::new(computation.parameter_shapes().to_vec())?;
    let results = replay(&b, computation, &parameters, |position, _, _| (!live[position]).then(|| Ok(Values::new())))?;
    b.finish(results)
}
