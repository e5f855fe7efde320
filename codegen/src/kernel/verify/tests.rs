//! Each invariant, broken in a program that is otherwise right.

use Lane::{Bool, F32, F64, I32, I64};
use luffer_runtime::abi::STACK_BYTES;

use super::*;
use crate::Level;

const TARGET: Target = Target::new(Level::Avx2);

fn function(name: &str, target: Target, body: impl FnOnce(&Builder)) -> Function {
    let b = Builder::new(name.into(), 1, target, target.lanes());
    body(&b);
    b.finish()
}

#[track_caller]
fn assert_refused(functions: &[Function], target: Target, message: &str) {
    let error = verify(functions, target).expect_err(message).to_string();
    assert!(error.contains(message), "expected {message:?}, found {error:?}");
}

#[track_caller]
fn refuses(message: &str, body: impl FnOnce(&Builder)) {
    assert_refused(&[function("f", TARGET, body)], TARGET, message);
}

fn memory(b: &Builder) -> Access {
    Access::at(b.parameter(0), 0)
}

fn input(b: &Builder, ty: Type) -> Value {
    b.load_in_order(ty, memory(b))
}

fn condition(b: &Builder) -> Value {
    b.compare(Condition::Eq, b.parameter(0), b.index(0))
}

fn output(b: &Builder, value: Value) {
    b.store(memory(b), value);
}

/// A sum in a counted loop, a branch on it, and a `while` loop, as the first three statements that are not `Let`s.
fn sample() -> Function {
    function("sample", TARGET, |b| {
        let sum = b.fold((b.index(0), b.parameter(0), 1), &[b.index(0)], |at, sum| vec![b.add(sum[0], at)])[0];
        let chosen = b.branch(condition(b), || vec![b.mul(sum, sum)], || vec![sum]);
        let test = |state: &[Value]| b.compare(Condition::Lt, state[0], b.index(9));
        output(b, b.while_loop(&chosen, test, |state| vec![b.add(state[0], b.index(1))])[0]);
    })
}

/// Breaks the first statement of the sample for which `damage` gives `true`. It is given a float constant.
#[track_caller]
fn refuses_damage(message: &str, mut damage: impl FnMut(&mut Statement, Value) -> bool) {
    let mut function = sample();
    function.values.push((Op::Constant(0), F32.scalar()));
    let float = Value(function.values.len() as u32 - 1);
    assert!(function.body.iter_mut().any(|statement| damage(statement, float)));
    assert_refused(&[function], TARGET, message);
}

macro_rules! refuses_damage {
    ($message:literal, $float:pat_param, $statement:pat => $damage:expr) => {
        refuses_damage($message, |statement, $float| {
            let $statement = statement else { return false };
            $damage;
            true
        })
    };
}

#[test]
fn a_right_program_passes() {
    verify(&[sample()], TARGET).unwrap();
}

#[test]
fn dominance() {
    refuses("is used outside its block", |b| {
        let mut inner = None;
        b.when(condition(b), || inner = Some(input(b, I32.scalar())));
        output(b, inner.unwrap());
    });
    refuses("is used outside its block", |b| {
        let mut index = None;
        b.repeat((b.index(0), b.index(9), 1), |at| index = Some(at));
        output(b, index.unwrap());
    });
    refuses_damage!("is used outside its block", _, Statement::If { merged, .. } => merged[0].otherwise = merged[0].then);
    refuses_damage!("before its definition", _, Statement::For { carried, .. } => carried[0].initial = carried[0].next);
    refuses_damage!("is defined twice", _, Statement::For { body, .. } => body.push(body[0].clone()));
    refuses_damage!("there is no value v999", _, Statement::Store(_, value) => *value = Value(999));
    let mut reversed = sample();
    reversed.body.reverse();
    assert_refused(&[reversed], TARGET, "is used before its definition");
}

#[test]
fn types_of_ops() {
    type Make = fn(Value, Value) -> Op;
    let wrong: [(Make, [Type; 3]); 11] = [
        (|a, b| Op::Binary(Binary::Add, a, b), [I32.scalar(), I64.scalar(), I32.scalar()]),
        (|a, b| Op::Binary(Binary::Add, a, b), [I32.vector(), I32.scalar(), I32.vector()]),
        (|a, b| Op::Binary(Binary::Div, a, b), [I32.vector(); 3]),
        (|a, _| Op::Unary(Unary::Sqrt, a), [I32.scalar(); 3]),
        (|a, b| Op::Compare(Condition::Lt, a, b), [F32.scalar(); 3]),
        (|a, b| Op::Select(a, b, b), [I32.scalar(); 3]),
        (|a, _| Op::Bitcast(a), [F32.scalar(), F32.scalar(), I64.scalar()]),
        (|a, _| Op::Extract(a, 8), [F32.vector(), F32.vector(), F32.scalar()]),
        (|a, b| Op::Shuffle(a, b, [16; 16]), [F32.vector(); 3]),
        (|a, b| Op::Shuffle(a, b, [0; 16]), [F64.vector(); 3]),
        (|a, _| Op::Horizontal(Binary::Sub, a), [F32.vector(), F32.vector(), F32.scalar()]),
    ];
    for (op, [first, second, result]) in wrong {
        refuses("cannot make", |b| output(b, b.intern(op(input(b, first), input(b, second)), result)));
    }
}

#[test]
fn features_and_lanes_of_the_target() {
    let fused = function("f", TARGET, |b| {
        let x = input(b, F32.scalar());
        output(b, b.mul_add(x, x, x));
    });
    assert_refused(&[fused], Target::new(Level::Baseline), "baseline has no fused multiply-add");
    refuses("avx2 has no dot product of bytes", |b| {
        let x = input(b, I32.vector());
        output(b, b.intern(Op::DotAdd(Packing::Bytes, x, x, x), I32.vector()));
    });
    let wide = function("f", TARGET, |b| output(b, b.lane_numbers()));
    assert_refused(&[wide], TARGET.narrow(), "avx2-128 has no vectors of 8 lanes");
}

#[test]
fn types_of_accesses() {
    let load = |b: &Builder, ty, access| output(b, b.load(ty, access));
    refuses("to be i64, found f64", |b| load(b, F32.scalar(), Access::at(input(b, F64.scalar()), 0)));
    refuses("is scaled by 3", |b| load(b, F32.scalar(), Access { index: Some((b.index(1), 3)), ..memory(b) }));
    refuses("has a vector index", |b| {
        load(b, F32.scalar(), Access { index: Some((b.lane_numbers(), 4)), ..memory(b) })
    });
    refuses("f32 cannot be kept in memory as U8", |b| {
        load(b, F32.scalar(), Access { memory: Memory::U8, ..memory(b) })
    });
    refuses("bool cannot be kept in memory", |b| load(b, Bool.scalar(), memory(b)));
    refuses("takes the first 8 lanes", |b| load(b, F32.vector(), Access { active: Active::First(8), ..memory(b) }));
    let masked = |b: &Builder| Access { active: Active::Where(condition(b)), ..memory(b) };
    refuses("to be a vector of bool", |b| load(b, F32.vector(), masked(b)));
    refuses("has a mask", |b| b.store(masked(b), b.index(0)));
}

#[test]
fn loops_and_branches() {
    refuses_damage!("a step of zero", _, Statement::For { step, .. } => *step = 0);
    refuses_damage!("to be i64, found f32", float, Statement::For { end, .. } => *end = float);
    refuses_damage!("to be i64, found f32", float, Statement::For { carried, .. } => carried[0].next = float);
    refuses_damage!("to be f32, found i64", float, Statement::While { carried, .. } => carried[0].initial = float);
    refuses_damage!("to be bool, found f32", float, Statement::While { condition, .. } => *condition = float);
    refuses_damage!("to be bool, found f32", float, Statement::If { condition, .. } => *condition = float);
    refuses_damage!("to be i64, found f32", float, Statement::If { merged, .. } => merged[0].otherwise = float);
    refuses("to be i32, found i64", |b| b.push(Statement::Return(b.index(0))));
    refuses("a statement follows a return", |b| {
        b.push(Statement::Return(b.constant(I32.scalar(), 0)));
        output(b, b.index(0));
    });
}

#[test]
fn calls() {
    let local = |id| Callee::Local(FunctionId(id));
    refuses("there is no function 1", |b| _ = b.call(local(1), &[]));
    refuses("there is no function 1", |b| _ = b.data(&[Datum::DistanceTo(FunctionId(1))]));
    refuses("expected 1 arguments for f, found 2", |b| _ = b.call(local(0), &[b.index(0); 2]));
    refuses("passes 7 arguments", |b| _ = b.call(Callee::Address(b.parameter(0)), &[b.index(0); 7]));
    refuses("to be i64, found bool", |b| _ = b.call(Callee::Address(b.parameter(0)), &[condition(b)]));
    refuses("both wide vectors and a call", |b| output(b, b.splat(b.call(Callee::Address(b.parameter(0)), &[]))));
    refuses("both wide vectors and data", |b| output(b, b.splat(b.data(&[Datum::Integer(1)]))));
    refuses("f can call itself", |b| _ = b.call(local(0), &[b.index(0)]));
}

#[test]
fn constant_accesses_stay_in_their_slots() {
    // The next slot starts at byte 64, so only a slot's own size can tell these apart.
    let store = |ty: Type, active, distance: i64| {
        [function("f", TARGET, |b| {
            let slot = b.allocate(40);
            b.allocate(64);
            let access =
                Access { index: Some((b.index(1), 4)), active, ..Access::at(b.add(slot, b.index(distance)), -4) };
            b.store(access, b.constant(ty, 0));
        })]
    };
    for (ty, active, last) in
        [(F64.scalar(), Active::All, 32), (F32.vector(), Active::All, 8), (F32.vector(), Active::First(3), 28)]
    {
        verify(&store(ty, active, last), TARGET).unwrap();
        assert_refused(&store(ty, active, last + 1), TARGET, "..41 of FrameAddress(0), which has 0..40");
        assert_refused(&store(ty, active, -1), TARGET, "touches bytes -1..");
    }
    refuses("is the start of no slot", |b| output(b, b.intern(Op::FrameAddress(0), INDEX)));
    let data = |b: &Builder, offset| Access::at(b.data(&[Datum::Integer(1)]), offset);
    refuses("bytes 8..16 of DataAddress(0)", |b| output(b, b.load(INDEX, data(b, 8))));
    refuses("it stores to its data", |b| b.store(data(b, 0), b.index(0)));
}

#[test]
fn frames_add_up_along_chains_of_calls() {
    let chain = |leaf_bytes| {
        let entry = function("entry", TARGET, |b| {
            b.allocate(STACK_BYTES / 2);
            b.when(condition(b), || _ = b.call(Callee::Local(FunctionId(1)), &[b.index(0)]));
        });
        let middle = function("middle", TARGET, |b| {
            b.call(Callee::Address(b.data(&[Datum::DistanceTo(FunctionId(2))])), &[b.index(0)]);
        });
        [entry, middle, function("leaf", TARGET, |b| _ = b.allocate(leaf_bytes))]
    };
    verify(&chain(STACK_BYTES / 2), TARGET).unwrap();
    assert_refused(&chain(STACK_BYTES / 2 + 1), TARGET, "entry and its callees take");
}
