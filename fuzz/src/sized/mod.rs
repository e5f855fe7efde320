//! Random programs with run-time sizes.
//!
//! A program is a list of seeded steps, whose choices depend on ranks and types but on no size. Run on symbols, they
//! give a bounded program. Run again on numbers, they give the static program that it must agree with at those.

mod steps;

use luffer_hlo::ElementType::{self, *};
use luffer_hlo::size::{Bounded, Extent, Request, Symbol};
use luffer_hlo::{Builder, Computation, Result, Shape, Size, Sizes, Tensor, Value};

use self::steps::Scope;
use crate::generate::Dice;
use crate::oracle::Ball;
use crate::program::{Call, Run};

/// Around the edges of vectors and of tiles.
const EDGES: [usize; 22] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 97];
const RUNS: usize = 3;

struct Recipe {
    symbols: Vec<Symbol>,
    parameters: Vec<(ElementType, Sizes)>,
    /// The sizes that steps may bring in.
    palette: Vec<Size>,
    /// Roughly the most elements in a tensor.
    budget: usize,
}

impl Recipe {
    fn new(dice: &Dice, large: bool) -> Self {
        let large = large || dice.percent(6);
        let symbol = |index| {
            let most =
                dice.pick(if large { &[4, 16, 32, 70, 128, 200, 512] } else { &[1, 2, 4, 5, 8, 17, 20, 33, 70][..] });
            Symbol { index, least: dice.pick(&[0, 1, 2, 2, most / 4 + 1, most / 2 + 1]).min(most - 1), most }
        };
        let symbols: Vec<Symbol> = (0..dice.pick(&[1, 1, 2, 2, 3])).map(symbol).collect();
        let fixed = if large { &[3, 16, 32, 48, 64, 100, 384][..] } else { &[1, 1, 2, 3, 4, 5, 8, 16, 17] };
        let mut palette: Vec<Size> = (0..3).map(|_| Size::of(dice.pick(fixed))).collect();
        palette.extend(symbols.iter().chain(&symbols).map(|&symbol| Size::from(symbol)));
        let [x, y] = [(); 2].map(|()| Size::from(dice.pick(&symbols)));
        palette.push(dice.pick(&[&x + &y, &x + 1, &x * 2, x.div_ceil(2), x.clone().min(&y)]));

        let budget = if large { 100_000 } else { 3000 };
        let draw = |rank: usize| {
            let mut tries = (0..8).map(|_| (0..rank).map(|_| dice.pick(&palette)).collect::<Sizes>());
            let fitting = tries.find(|sizes| sizes.iter().map(Size::capacity).product::<usize>() <= budget);
            fitting.unwrap_or_else(|| Sizes::from_elem(x.clone(), 1))
        };
        let element = match dice.count(0..=9) {
            0..6 => F32,
            6..9 => dice.pick(&[I32, I32, F64, I64, I8, U8, Bool]),
            _ => dice.pick(&[F16, Bf16, C64, I4, F8E4M3Fn]),
        };
        let first = draw(dice.pick(&[1, 2, 2, 2, 3, 3, 4]));
        let mut parameters = vec![(element, first.clone())];
        parameters.extend(
            (0..dice.count(0..=2)).map(|_| (element, if dice.percent(50) { first.clone() } else { draw(first.len()) })),
        );
        Self { symbols, parameters, palette, budget }
    }
}

/// Runs the steps with these seeds, and gives the results and the seeds of the steps that suited their values.
fn run_steps(
    b: &Builder,
    parameters: &[Value],
    palette: &[Size],
    seeds: &[u64],
    budget: usize,
) -> (Vec<Value>, Vec<u64>) {
    let mut pool = parameters.to_vec();
    let mut taken = Vec::new();
    for &seed in seeds {
        let scope = Scope { b, dice: &Dice::new(seed), pool: &pool, palette, budget };
        if let Ok(value) = scope.step() {
            pool.push(value);
            taken.push(seed);
        }
    }
    let mut results = vec![pool[pool.len() - 1]];
    results.extend(taken.iter().zip(pool).filter(|(seed, _)| *seed % 5 == 0).map(|(_, value)| value));
    (results, taken)
}

/// The gradients of the sum of the squares of what the steps give, in place of that, where there are any.
fn run_gradients(
    b: &Builder,
    parameters: &[Value],
    palette: &[Size],
    seeds: &[u64],
    budget: usize,
) -> (Vec<Value>, Vec<u64>) {
    let mut taken = None;
    let gradients = b.gradients(parameters, |parameters| {
        let (results, suited) = run_steps(b, parameters, palette, seeds, budget);
        taken = Some(suited);
        let result = b.convert(results[0], b.element(parameters[0]))?;
        b.mul(result, result)
    });
    // The sign of a zero gradient depends on how its parts were cut.
    let gradients = gradients.and_then(|gradients| gradients.into_iter().map(|g| (b.term(g) + 0.0).value()).collect());
    match (gradients, taken) {
        (Ok(gradients), Some(taken)) => (gradients, taken),
        _ => run_steps(b, parameters, palette, seeds, budget),
    }
}

/// The program of a seed, with what `expect` says of its static twin at a few of the sizes that it admits.
pub fn generate(
    seed: u64,
    large: bool,
    gradients: bool,
    expect: impl Fn(&Computation) -> Result<Vec<Ball>>,
) -> Result<Call> {
    let dice = &Dice::new(seed);
    let run_steps = if gradients { run_gradients } else { run_steps };
    let Recipe { symbols, parameters, palette, budget } = Recipe::new(dice, large);
    let seeds: Vec<u64> = (0..dice.count(1..=12)).map(|_| dice.count(0..=usize::MAX) as u64).collect();
    let draw = |symbol: &Symbol| {
        let [least, most] = [symbol.least, symbol.most].map(|bound| bound as usize);
        let any = dice.count(least..=most);
        dice.pick(&[least, most, any, dice.pick(&EDGES).clamp(least, most), dice.pick(&EDGES).clamp(least, most)])
    };
    let request = Request { example: symbols.iter().map(draw).collect(), symbols };
    let mut taken = Vec::new();
    let mut bounded = Bounded::build(&request, &parameters, |b, parameters, bindings| {
        let results;
        (results, taken) = run_steps(b, parameters, &bindings.apply_to_all(&palette), &seeds, budget);
        Ok(results)
    })?;

    let tries = (0..40).map(|_| bounded.boundary.symbols.iter().map(draw).collect::<Vec<_>>());
    let admitted: Vec<_> = tries.chain([request.example]).filter(|sizes| bounded.admits(sizes)).take(RUNS).collect();
    // An empty tensor hands back no gradient at a fixed size, and zeros at a run-time one, which infinities tell apart.
    let wild = dice.pick(&[0, 0, 0, if gradients { 0 } else { 50 }]);
    let run = |sizes: Vec<usize>| {
        let argument = |(element, own): &(ElementType, Sizes)| {
            dice.tensor(&Shape { element: *element, dims: Extent::dense(own).dims(&sizes) }, wild)
        };
        let arguments: Vec<Tensor> = parameters.iter().map(argument).collect::<Result<_>>()?;
        let (b, _) = Builder::new([])?;
        let given: Vec<Value> = arguments.iter().map(|tensor| b.constant(tensor.clone())).collect::<Result<_>>()?;
        let palette: Vec<Size> = palette.iter().map(|size| size.evaluate(&sizes).into()).collect();
        let (results, valid) = run_steps(&b, &given, &palette, &taken, usize::MAX);
        luffer_hlo::ensure!(valid == taken, "the program admits {sizes:?}, for which it is not valid");
        Ok(Run { expected: expect(&crate::program::pruned(&b.finish(results)?)?)?, sizes, arguments })
    };
    let runs = admitted.into_iter().map(run).collect::<Result<_>>()?;

    let boundary = &mut bounded.boundary;
    boundary.parameters.iter_mut().chain(&mut boundary.results).for_each(|extent| extent.is_dense = dice.percent(80));
    let computation = bounded.computation;
    let can_donate = |&(parameter, result): &(usize, usize)| {
        let is_padded = !boundary.parameters[parameter].is_dense && !boundary.results[result].is_dense;
        is_padded && computation.result_shapes().nth(result) == Some(&computation.parameter_shapes()[parameter])
    };
    let donations = [(0, 0)].into_iter().filter(can_donate).collect();
    Ok(Call { computation, boundary: Some(bounded.boundary), runs, weights: Vec::new(), donations })
}
