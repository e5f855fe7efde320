//! Random programs with far more live values than registers, against Cranelift's code for the same.
//!
//! No op moves values between lanes, so the first four lanes are the same at every width.

use Lane::{Bool, F32, F64, I32, I64};

use crate::Target;
use crate::emit::testing::{finish, run};
use crate::kernel::*;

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
        let b = self.b;
        let pick = || self.pick(scope, ty);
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
        let b = self.b;
        let mut outputs = self.outputs.borrow_mut();
        let [zero, one] = [0, 1].map(|bit| b.constant(I32.scalar(), bit));
        let value = if b.ty(value).lane == Bool { b.select(value, one, zero) } else { value };
        b.store(Access::at(b.parameter(0), (CELL_BYTES * (INPUT_CELLS + outputs.len())) as i32), value);
        outputs.push(if b.ty(value).lane.is_64_bit() { 8 } else { 4 } * if b.ty(value).vector { 4 } else { 1 });
    }

    /// Adds statements, and gives values of `types`.
    fn block(&self, outer: &[&[Value]], depth: usize, types: &[Type]) -> Vec<Value> {
        let mut scope = outer.concat();
        for _ in 0..self.below(60 >> depth) {
            let values = match self.below(16) {
                0 | 1 if depth < 3 => self.nested(&scope, depth + 1),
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
        let b = self.b;
        let common = self.any_type();
        let count = self.below(self.one_of(&[3, 12, 50]));
        let types: Vec<Type> = (0..count).map(|_| self.one_of(&[common, common, self.any_type()])).collect();
        let mut initial: Vec<Value> = types.iter().map(|&ty| self.pick(scope, ty)).collect();
        let trips = b.and(self.pick(scope, I64.scalar()), b.index(3));
        match self.below(3) {
            0 => b.fold((b.index(0), trips, 1), &initial, |index, state| {
                self.block(&[scope, state, &[index]], depth, &types)
            }),
            1 => {
                initial.push(trips);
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

fn outputs(seed: u64, target: Target) -> Vec<Vec<u8>> {
    let b = Builder::new("random".into(), 1, target, target.lanes());
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut memory: Vec<u8> = (0..CELL_BYTES * INPUT_CELLS).map(|_| rng.u8(..)).collect();
    let generator = Generator { b: &b, rng: rng.into(), outputs: Default::default() };
    generator.block(&[], 0, &[]);
    let sizes = generator.outputs.into_inner();
    memory.resize(CELL_BYTES * (INPUT_CELLS + sizes.len()), 0);
    run(&[finish(b)], target, &mut memory).expect("this CPU runs the target");
    memory.chunks(CELL_BYTES).skip(INPUT_CELLS).zip(sizes).map(|(cell, size)| cell[..size].to_vec()).collect()
}

fn agrees_with_cranelift(target: Target) {
    for seed in 0..60 {
        assert!(outputs(seed, target) == outputs(seed, target.narrow()), "seed {seed}");
    }
}

test_each_target!(wide: agrees_with_cranelift);
