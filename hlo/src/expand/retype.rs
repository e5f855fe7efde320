//! Expansions that replace element types: the walk that complex and narrow types share.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::{Builder, Computation, ElementType, Instruction, Op, Region, Result, Value, Values};

/// The ways to hold a value of a replaced type. Each is made from its neighbour when it is first needed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// In the replaced type itself, for the world outside.
    Original,
    /// The same bits in other types, for moving and keeping.
    Stored,
    /// The same number in other types, for arithmetic.
    Working,
}

/// How some element types are held in others.
pub(super) trait Encoding {
    fn replaces(&self, element: ElementType) -> bool;

    /// The types of the tensors that hold a replaced type in the `Stored` or `Working` form.
    fn parts(&self, element: ElementType, form: Form) -> SmallVec<[ElementType; 2]>;

    /// Goes from one form to its neighbour.
    fn step(&self, b: &Builder, element: ElementType, forms: [Form; 2], parts: &[Value]) -> Result<Values>;

    /// Rebuilds an instruction that has an operand or a result of a replaced type.
    fn lower(&self, retyper: &mut Retyper, instruction: &Instruction) -> Result<()>;
}

/// Gives `None` if no value has a replaced type.
pub(super) fn apply(computation: &Computation, encoding: &dyn Encoding) -> Result<Option<Computation>> {
    let mut regions = Regions { encoding, affected: FxHashMap::default(), retyped: FxHashMap::default() };
    regions.affects(computation).then(|| regions.rebuild(computation, Form::Original)).transpose()
}

/// What is known of each region so far, by address.
struct Regions<'e> {
    encoding: &'e dyn Encoding,
    affected: FxHashMap<*const Computation, bool>,
    retyped: FxHashMap<(*const Computation, Form), Region>,
}

impl Regions<'_> {
    fn affects(&mut self, computation: &Computation) -> bool {
        if let Some(&known) = self.affected.get(&std::ptr::from_ref(computation)) {
            return known;
        }
        let mut regions = computation.instructions().iter().flat_map(|instruction| instruction.op.regions());
        let affected = computation.values().any(|value| self.encoding.replaces(computation.shape(value).element))
            || regions.any(|region| self.affects(region));
        self.affected.insert(computation, affected);
        affected
    }

    fn parts(&self, element: ElementType, form: Form) -> SmallVec<[ElementType; 2]> {
        let replaced = form != Form::Original && self.encoding.replaces(element);
        if replaced { self.encoding.parts(element, form) } else { smallvec![element] }
    }

    /// Rebuilds a computation, with its parameters and results in `form`.
    fn rebuild(&mut self, old: &Computation, form: Form) -> Result<Computation> {
        let shapes = old.parameter_shapes().iter();
        let (b, parameters) = Builder::new(
            shapes.flat_map(|s| self.parts(s.element, form).into_iter().map(|part| s.with_element(part))),
        )?;
        let encoding = self.encoding;
        let mut retyper = Retyper { b: &b, old, regions: self, forms: vec![Default::default(); old.value_count()] };
        retyper.set_all(&old.parameters().collect::<Values>(), form, &parameters);
        for instruction in old.instructions() {
            b.set_source(instruction.source.clone());
            let mut values = instruction.operands.iter().chain(&instruction.results);
            let outside = matches!(instruction.op, Op::Fft { .. } | Op::CustomCall(_));
            if !outside && values.any(|&value| encoding.replaces(old.shape(value).element)) {
                encoding.lower(&mut retyper, instruction)?;
            } else {
                retyper.forward(instruction, Form::Original)?;
            }
        }
        let results = retyper.get_all(old.results(), form)?;
        b.finish(results)
    }
}

/// One computation while it is rebuilt. Its methods take old values, and give or take new ones as their parts.
pub(super) struct Retyper<'a, 'e> {
    pub b: &'a Builder,
    old: &'a Computation,
    regions: &'a mut Regions<'e>,
    /// For each old value and form, its parts; none if that form is not made yet.
    forms: Vec<[Values; 3]>,
}

impl Retyper<'_, '_> {
    pub fn element(&self, value: Value) -> ElementType {
        self.old.shape(value).element
    }

    pub fn dims(&self, value: Value) -> crate::Dims {
        self.old.shape(value).dims.clone()
    }

    fn slot(&mut self, value: Value, form: Form) -> &mut Values {
        let form = if self.regions.encoding.replaces(self.element(value)) { form } else { Form::Original };
        &mut self.forms[value.index()][form as usize]
    }

    /// Whether the value was computed, and has not been needed in another form.
    pub fn is_only_working(&self, value: Value) -> bool {
        self.forms[value.index()][..Form::Working as usize].iter().all(Values::is_empty)
    }

    pub fn get(&mut self, value: Value, form: Form) -> Result<Values> {
        if self.slot(value, form).is_empty() {
            let from = match form {
                Form::Stored if self.is_only_working(value) => Form::Working,
                Form::Stored => Form::Original,
                Form::Original | Form::Working => Form::Stored,
            };
            let parts = self.get(value, from)?;
            *self.slot(value, form) = self.regions.encoding.step(self.b, self.element(value), [from, form], &parts)?;
        }
        Ok(self.slot(value, form).clone())
    }

    /// The only part of a value.
    pub fn single(&mut self, value: Value, form: Form) -> Result<Value> {
        Ok(self.get(value, form)?[0])
    }

    pub fn get_all(&mut self, values: &[Value], form: Form) -> Result<Values> {
        let mut parts = Values::new();
        for &value in values {
            parts.extend(self.get(value, form)?);
        }
        Ok(parts)
    }

    pub fn set_all(&mut self, values: &[Value], form: Form, parts: &[Value]) {
        let mut parts = parts.iter().copied();
        for &value in values {
            let count = self.regions.parts(self.element(value), form).len();
            *self.slot(value, form) = parts.by_ref().take(count).collect();
        }
    }

    /// The op with its regions retyped, taking and giving `form`.
    pub fn op(&mut self, op: &Op, form: Form) -> Result<Op> {
        let mut op = op.clone();
        for region in op.regions_mut() {
            let key = (Region::as_ptr(region), form);
            if let Some(known) = self.regions.retyped.get(&key) {
                *region = known.clone();
            } else if self.regions.affects(region) {
                *region = Region::new(self.regions.rebuild(region, form)?);
                self.regions.retyped.insert(key, region.clone());
            }
        }
        Ok(op)
    }

    /// Applies the instruction's op to all parts of its operands at once.
    pub fn forward(&mut self, instruction: &Instruction, form: Form) -> Result<()> {
        let results = self.b.push(self.op(&instruction.op, form)?, &self.get_all(&instruction.operands, form)?)?;
        self.set_all(&instruction.results, form, &results);
        Ok(())
    }
}
