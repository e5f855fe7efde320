//! Concolic lowering: a question about sizes that their ranges leave open is answered for an example, and the answer is
//! kept as a guard.
//!
//! An equality does more. `total == past + 1` replaces `total` everywhere, and `length == 128` or a read of a static
//! dimension *pins* a symbol. Lowering then starts again with one symbol fewer, so it ends.

use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::algebra::Atom;
use super::{Boundary, Bounded, Extent, Guard, Pin, Relation, Request, Size, Sizes, Symbol};
use crate::{Builder, Computation, ElementType, Error, ErrorKind, Region, Result, Source, Value, invalid};

/// What the builders of a computation and of its regions share.
#[derive(Clone)]
pub(crate) struct Assumptions(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    example: Vec<usize>,
    guards: Vec<Guard>,
    /// Once there are any, the computation is void.
    replacements: Vec<Replacement>,
    /// By address. Holding each region keeps its address its own.
    regions: FxHashMap<usize, (Region, RegionSizes)>,
}

struct Replacement {
    symbol: Symbol,
    by: Size,
    source: Source,
}

#[derive(Clone)]
pub(crate) struct RegionSizes {
    pub parameters: Vec<Sizes>,
    pub results: Vec<Sizes>,
}

impl Assumptions {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics while it holds the assumptions")
    }

    /// An error, if lowering has to start again.
    pub fn check(&self) -> Result<()> {
        if self.state().replacements.is_empty() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Internal, "a run-time size has been replaced"))
    }

    pub fn example(&self, size: &Size) -> i64 {
        size.evaluate(&self.state().example)
    }

    /// Whether `size` is at least zero.
    pub fn is_not_negative(&self, size: &Size, source: &Source) -> bool {
        if let Some(holds) = size.proves(Relation::NotNegative) {
            return holds;
        }
        let holds = self.example(size) >= 0;
        self.guard(if holds { size.clone() } else { -size - 1 }, Relation::NotNegative, source);
        holds
    }

    pub fn is_zero(&self, size: &Size, source: &Source) -> bool {
        if let Some(holds) = size.proves(Relation::Zero) {
            return holds;
        }
        let holds = self.example(size) == 0;
        if holds {
            self.assume_zero(size, source)
        } else {
            self.guard(size.clone(), Relation::NotZero, source)
        }
        holds
    }

    /// For what the program is invalid without, whatever the example says.
    pub fn require(&self, size: &Size, relation: Relation, source: &Source) -> bool {
        size.proves(relation).unwrap_or_else(|| {
            match relation {
                Relation::Zero => self.assume_zero(size, source),
                _ => self.guard(size.clone(), relation, source),
            }
            true
        })
    }

    fn assume_zero(&self, size: &Size, source: &Source) {
        // A sum is replaced by its parts, since a difference would have a looser range.
        let solutions = size.symbols().into_iter().filter_map(|symbol| Some((symbol, size.solved_for(symbol)?)));
        let is_sum = |by: &Size| by.terms().iter().all(|term| term.coefficient > 0);
        match solutions.max_by_key(|(_, by)| (is_sum(by), by.constant >= 0)) {
            Some((symbol, by)) => self.state().replacements.push(Replacement { symbol, by, source: source.clone() }),
            None => self.guard(size.clone(), Relation::Zero, source),
        }
    }

    fn guard(&self, size: Size, relation: Relation, source: &Source) {
        let guards = &mut self.state().guards;
        if !guards.iter().any(|known| known.size == size && known.relation == relation) {
            guards.push(Guard { size, relation, source: source.clone() });
        }
    }

    pub fn pin(&self, symbols: impl IntoIterator<Item = Symbol>, source: &Source) {
        let state = &mut *self.state();
        for symbol in symbols {
            let by = state.example[symbol.index as usize].into();
            state.replacements.push(Replacement { symbol, by, source: source.clone() });
        }
    }

    pub fn add_region(&self, region: &Region, sizes: RegionSizes) {
        self.state().regions.insert(Region::as_ptr(region).addr(), (region.clone(), sizes));
    }

    pub fn region(&self, region: &Region) -> Option<RegionSizes> {
        Some(self.state().regions.get(&Region::as_ptr(region).addr())?.1.clone())
    }
}

impl Size {
    /// How it compares with zero, if its bounds decide that.
    pub(crate) fn proves(&self, relation: Relation) -> Option<bool> {
        match (relation, self.bounds()) {
            (Relation::NotNegative, (0.., _)) | (Relation::Zero, (0, 0)) => Some(true),
            (Relation::NotNegative, (_, ..0)) | (Relation::Zero, (1.., _) | (_, ..0)) => Some(false),
            (Relation::NotZero, _) => self.proves(Relation::Zero).map(|is_zero| !is_zero),
            _ => None,
        }
    }

    /// What a symbol must be for this to be zero.
    fn solved_for(&self, symbol: Symbol) -> Option<Self> {
        let [slope, rest] = self.linear_in(&Atom::Symbol(symbol))?;
        let solution = (-rest).div_exact(&slope.as_constant()?.into())?;
        (!solution.symbols().contains(&symbol)).then_some(solution)
    }
}

/// What each of a request's symbols has become.
pub struct Bindings(Vec<Size>);

impl Bindings {
    pub fn apply(&self, size: &Size) -> Size {
        size.substitute(|symbol| self.0[symbol.index as usize].clone())
    }

    pub fn apply_to_all(&self, sizes: &[Size]) -> Sizes {
        sizes.iter().map(|size| self.apply(size)).collect()
    }
}

impl Bounded {
    /// The program whose results `body` gives. It may be called several times, each with fewer symbols.
    pub fn build(
        request: &Request,
        parameters: &[(ElementType, Sizes)],
        mut body: impl FnMut(&Builder, &[Value], &Bindings) -> Result<Vec<Value>>,
    ) -> Result<Self> {
        let mut bindings = Bindings(request.symbols.iter().map(|&symbol| symbol.into()).collect());
        let mut sources = vec![Source::default(); request.symbols.len()];
        loop {
            let state = State { example: request.example.clone(), ..State::default() };
            let assumptions = Assumptions(Arc::new(Mutex::new(state)));
            let bound: Vec<_> =
                parameters.iter().map(|(element, sizes)| (*element, bindings.apply_to_all(sizes))).collect();
            let outcome = Builder::with_assumptions(Some(assumptions.clone()), &bound).and_then(|(b, values)| {
                let results = body(&b, &values, &bindings)?;
                b.finish_sized(results)
            });
            let State { guards, replacements, .. } = std::mem::take(&mut *assumptions.state());
            if replacements.is_empty() {
                let (computation, results) = outcome?;
                let extents = |sizes: Vec<Sizes>| sizes.into_iter().map(Extent::dense).collect();
                let parameters = extents(bound.into_iter().map(|(_, sizes)| sizes).collect());
                let boundary = Boundary { symbols: request.symbols.clone(), parameters, results: extents(results) };
                return Self::with_bindings(computation, boundary, guards, bindings, sources);
            }
            // Later replacements were found without knowledge of the first, and may contradict it. Pins cannot.
            let is_pin = |replacement: &Replacement| {
                replacement.by.as_constant() == Some(request.example[replacement.symbol.index as usize] as i64)
            };
            let count = replacements.iter().take_while(|replacement| is_pin(replacement)).count().max(1);
            for Replacement { symbol, by, source } in replacements.into_iter().take(count) {
                let replace = |other: Symbol| if other == symbol { by.clone() } else { other.into() };
                for (binding, origin) in bindings.0.iter_mut().zip(&mut sources) {
                    if binding.symbols().contains(&symbol) {
                        *binding = binding.substitute(replace);
                        *origin = source.clone();
                    }
                }
            }
        }
    }

    /// Turns each binding into a pin or a guard.
    fn with_bindings(
        computation: Computation,
        mut boundary: Boundary,
        mut guards: Vec<Guard>,
        Bindings(bindings): Bindings,
        sources: Vec<Source>,
    ) -> Result<Self> {
        let mut pins = Vec::new();
        for ((symbol, binding), source) in boundary.symbols.iter_mut().zip(bindings).zip(sources) {
            if binding == Size::from(*symbol) {
                continue;
            }
            let (least, most) = binding.bounds();
            if most < 0 {
                return Err(invalid!("{symbol} would have to be {binding}"));
            }
            (symbol.least, symbol.most) = (least.max(0), most);
            match binding.as_constant() {
                Some(_) => pins.push(Pin { symbol: symbol.index, source }),
                None => guards.push(Guard { size: Size::from(*symbol) - binding, relation: Relation::Zero, source }),
            }
        }
        Ok(Self { computation, boundary, guards, pins })
    }
}
