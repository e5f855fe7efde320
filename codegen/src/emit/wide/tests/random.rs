//! Random programs with far more live values than registers, against Cranelift's code for the same.
//!
//! No op moves values between lanes, so the first four lanes are the same at every width.

use Lane::{Bool, F32, F64, I32, I64};

use crate::emit::testing::run;
use crate::kernel::*;
use crate::{Level, Target};

/// Memory is cells of this size: inputs first, then one for each store.
const CELL_BYTES: usize = 128;
const INPUT_CELLS: usize = 8;
const LANES: [Lane; 5] = [Bool, I32, I64, F32, F64];

struct Generator<'a> {
    b: &'a Builder,
    rng: std::cell::RefCell<fastrand::Rng>,
    /// The bytes to compare in each output cell.
    outputs: std::cell::RefCell<Vec<usize>>,
}

impl Generator<'_> {
    fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    fn one_of<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn any_type(&self) -> Type {
        Type { lane: self.one_of(&LANES), vector: self.below(2) == 0 }
    }

    fn input(&self, ty: Type) -> Value {
        let b = self.b;
        let access = Access::at(b.parameter(0), (CELL_BYTES * self.below(INPUT_CELLS)) as i32);
        match (ty.lane, self.below(4)) {
            (Bool, _) => {
                let ty = ty.with_lane(self.one_of(&LANES[1..]));
                b.compare(Condition::Lt, self.input(ty), self.input(ty))
            }
            (F32 | F64, _) => b.convert(self.input(ty.with_lane(I32)), ty.lane, true),
            (_, 0) => b.constant(ty, self.one_of(&[0, 3, 1 << 40, u64::MAX])),
            (_, 1) if ty.vector => b.splat(self.input(ty.lane.scalar())),
            _ => b.load_in_order(ty, access),
        }
    }

    fn pick(&self, scope: &[Value], ty: Type) -> Value {
        let fitting: Vec<Value> = scope.iter().copied().filter(|&value| self.b.ty(value) == ty).collect();
        if fitting.is_empty() || self.below(8) == 0 { self.input(ty) } else { self.one_of(&fitting) }
    }

    fn expression(&self, scope: &[Value], ty: Type) -> Value {
        use Binary::*;
        let (b, pick) = (self.b, || self.pick(scope, ty));
        match (ty.lane, self.below(6)) {
            (_, 0) => {
                b.select(self.pick(scope, Type { lane: Bool, vector: ty.vector && self.below(3) > 0 }), pick(), pick())
            }
            (Bool, 1 | 2) => {
                let ty = ty.with_lane(self.one_of(&LANES[1..]));
                b.compare(self.one_of(&[Condition::Ne, Condition::Lt]), self.pick(scope, ty), self.pick(scope, ty))
            }
            (Bool, _) => b.binary(self.one_of(&[And, Or, Xor]), pick(), pick()),
            // Clamping keeps NaN away, whose bits the emitters need not agree on.
            (F32 | F64, 1..4) => {
                let sum = b.mul_add(pick(), pick(), pick());
                b.max(b.min(sum, b.float(sum, 1e12)), b.float(sum, -1e12))
            }
            (F32 | F64, _) => b.binary(self.one_of(&[Add, Sub, Max, PickLess]), pick(), pick()),
            (_, 1) if !ty.vector => b.binary(DivUnsigned, pick(), b.or(pick(), b.constant(ty, 1))),
            _ => b.binary(self.one_of(&[Add, Sub, Mul, Xor, Min]), pick(), pick()),
        }
    }

    fn output(&self, value: Value) {
        let (b, mut outputs) = (self.b, self.outputs.borrow_mut());
        let [zero, one] = [0, 1].map(|bit| b.constant(I32.scalar(), bit));
        let value = if b.ty(value).lane == Bool { b.select(value, one, zero) } else { value };
        b.store(Access::at(b.parameter(0), (CELL_BYTES * (INPUT_CELLS + outputs.len())) as i32), value);
        outputs.push(if b.ty(value).lane.is_64_bit() { 8 } else { 4 } * if b.ty(value).vector { 4 } else { 1 });
    }

    /// Adds statements, and gives values of `types`.
    fn block(&self, outer: &[&[Value]], depth: usize, types: &[Type]) -> Vec<Value> {
        let (b, mut scope) = (self.b, outer.concat());
        for _ in 0..self.below(60 >> depth) {
            let values = match self.below(16) {
                0 | 1 if depth < 3 => self.nested(&scope, depth + 1),
                2 if self.below(3) == 0 => {
                    let arguments = [(); 6].map(|()| self.pick(&scope, I64.scalar()));
                    vec![b.call(Callee::Local(FunctionId(1)), &arguments)]
                }
                3 => {
                    self.output(self.pick(&scope, self.any_type()));
                    continue;
                }
                _ => vec![self.expression(&scope, self.any_type())],
            };
            scope.extend(values);
        }
        if depth == 0 {
            scope.iter().for_each(|&value| self.output(value));
        }
        types
            .iter()
            .map(|&ty| if self.below(2) == 0 { self.pick(&scope, ty) } else { self.expression(&scope, ty) })
            .collect()
    }

    fn nested(&self, scope: &[Value], depth: usize) -> Vec<Value> {
        let (b, common) = (self.b, self.any_type());
        let count = self.below(self.one_of(&[3, 12, 50]));
        let types: Vec<Type> = (0..count).map(|_| self.one_of(&[common, common, self.any_type()])).collect();
        let mut initial: Vec<Value> = types.iter().map(|&ty| self.pick(scope, ty)).collect();
        let passes = b.and(self.pick(scope, I64.scalar()), b.index(3));
        match self.below(3) {
            0 => b.fold((b.index(0), passes, 1), &initial, |index, state| {
                self.block(&[scope, state, &[index]], depth, &types)
            }),
            1 => {
                initial.push(passes);
                let test = |state: &[Value]| {
                    self.block(&[scope, state], depth + 1, &[]);
                    b.compare(Condition::Ne, state[count], b.index(0))
                };
                b.while_loop(&initial, test, |state| {
                    [self.block(&[scope, state], depth, &types), vec![b.sub(state[count], b.index(1))]].concat()
                })
            }
            _ => {
                let side = || self.block(&[scope], depth, &types);
                b.branch(self.pick(scope, Bool.scalar()), side, side)
            }
        }
    }
}

/// Mixes its six arguments in order, and overwrites many vector registers.
fn callee(target: Target, lanes: usize) -> Function {
    let b = Builder::new("callee".into(), 6, target, lanes);
    let mixed = (0..6).map(|at| b.parameter(at)).reduce(|sum, next| b.add(b.mul(sum, b.index(31)), next)).unwrap();
    let mixed = b.convert(mixed, I32, true);
    let terms: Vec<Value> = (1..40).map(|term| b.splat(b.add(mixed, b.integer(mixed, term)))).collect();
    b.push(Statement::Return(b.extract(terms.into_iter().reduce(|x, y| b.xor(x, y)).unwrap(), 1)));
    b.finish()
}

fn outputs(seed: u64, target: Target, lanes: usize) -> Option<Vec<Vec<u8>>> {
    let b = Builder::new("random".into(), 1, target, lanes);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut memory: Vec<u8> = (0..CELL_BYTES * INPUT_CELLS).map(|_| rng.u8(..)).collect();
    let generator = Generator { b: &b, rng: rng.into(), outputs: Default::default() };
    generator.block(&[], 0, &[]);
    let sizes = generator.outputs.into_inner();
    memory.resize(CELL_BYTES * (INPUT_CELLS + sizes.len()), 0);
    run(&[b.finish(), callee(target, lanes)], target, &mut memory)?;
    Some(memory.chunks(CELL_BYTES).skip(INPUT_CELLS).zip(sizes).map(|(cell, size)| cell[..size].to_vec()).collect())
}

#[test]
fn random_programs_agree_with_cranelift() {
    for seed in 0..60 {
        let expected = outputs(seed, Target::new(Level::Avx2), 4);
        for (target, lanes) in [(Target::new(Level::Avx2), 8), (Target::new(Level::Avx512), 16)] {
            let found = outputs(seed, target, lanes);
            assert!(found.is_none() || found == expected, "seed {seed} on {target}");
        }
    }
}
