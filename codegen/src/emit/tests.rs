//! Every op on every lane type, target and emitter, against the same computation in Rust.

use Lane::{Bool, F32, F64, I32, I64};
use luffer_hlo::Packing;

use crate::emit::testing::{Form, finish, run, test_or_compile_each_target};
use crate::kernel::*;
use crate::{Level, Options, Target, emit};

test_or_compile_each_target!(
    unary_ops,
    binary_ops,
    rotations,
    comparisons_and_selections,
    conversions,
    multiply_adds,
    packed_dot_products,
    moves_between_lanes,
    loads_and_stores,
    prefetches,
    loops_branches_and_calls,
);

const NUMBERS: [Lane; 4] = [I32, I64, F32, F64];

fn width(lane: Lane) -> u32 {
    match lane {
        Bool => 1,
        I32 | F32 => 32,
        I64 | F64 => 64,
    }
}

fn wrap(lane: Lane, value: i64) -> u64 {
    value as u64 & u64::MAX >> (64 - width(lane))
}

fn integer(lane: Lane, bits: u64) -> i64 {
    (bits as i64) << (64 - width(lane)) >> (64 - width(lane))
}

fn float(lane: Lane, bits: u64) -> f64 {
    if lane == F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn round(lane: Lane, value: f64) -> u64 {
    if lane == F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

fn samples(lane: Lane) -> Vec<u64> {
    let floats = [0.0, -0.0, 0.5, -1.5, 2.5, 7.3, 1e-40, 3e9, -2e9, 1e19, f64::INFINITY, f64::NAN];
    let integers =
        [0, 1, -1, 2, 7, -7, 31, 63, 1000, 0x1234_5678_9abc_def1, i64::MIN, i64::MAX, 1 << 31, (1 << 31) - 1];
    if lane.is_float() { floats.map(|x| round(lane, x)).into() } else { integers.map(|x| wrap(lane, x)).into() }
}

/// Compares on every combination of samples for which `expected` is defined. Any NaN stands for every NaN.
fn check<const N: usize>(
    form: Form,
    (lanes, result): ([Lane; N], Lane),
    body: impl Fn(&Builder, [Value; N]) -> Value,
    expected: impl Fn([u64; N]) -> Option<u64>,
) {
    let mut rows = vec![[0; N]];
    for (column, &lane) in lanes.iter().enumerate() {
        let with = |row: [u64; N], bits| std::array::from_fn(|at| if at == column { bits } else { row[at] });
        rows = samples(lane).into_iter().flat_map(|bits| rows.iter().map(move |&row| with(row, bits))).collect();
    }
    let columns: [Vec<u64>; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column]).collect());
    let columns: Vec<_> = lanes.into_iter().zip(columns.iter().map(Vec::as_slice)).collect();
    let op = std::cell::Cell::new(Op::Bound);
    let found = form.map(&columns, |b, operands| {
        let value = body(b, operands.try_into().unwrap());
        op.set(b.op(value));
        value
    });
    for (&row, found) in rows.iter().zip(found.unwrap_or_default()) {
        let Some(expected) = expected(row) else { continue };
        let both_nan = result.is_float() && float(result, found).is_nan() && float(result, expected).is_nan();
        assert!(
            found == expected || both_nan,
            "{form:?} {:?} {lanes:?} {row:x?}: {found:x}, not {expected:x}",
            op.get()
        );
    }
}

fn unary(op: Unary, lane: Lane, bits: u64) -> Option<u64> {
    let (x, n) = (float(lane, bits), integer(lane, bits));
    Some(match (op, lane) {
        (Unary::Neg, F32 | F64) => round(lane, -x),
        (Unary::Abs, F32 | F64) => round(lane, x.abs()),
        (Unary::Sqrt, F32 | F64) => round(lane, x.sqrt()),
        (Unary::Floor, F32 | F64) => round(lane, x.floor()),
        (Unary::Ceil, F32 | F64) => round(lane, x.ceil()),
        (Unary::Truncate, F32 | F64) => round(lane, x.trunc()),
        (Unary::RoundEven, F32 | F64) => round(lane, x.round_ties_even()),
        (Unary::Neg, I32 | I64) => wrap(lane, n.wrapping_neg()),
        (Unary::Not, Bool | I32 | I64) => wrap(lane, !n),
        (Unary::Popcount, I32 | I64) => bits.count_ones().into(),
        (Unary::LeadingZeros, I32 | I64) => (bits.leading_zeros() + width(lane) - 64).into(),
        _ => return None,
    })
}

fn binary(op: Binary, lane: Lane, [a, b]: [u64; 2]) -> Option<u64> {
    let (x, y, m, n) = (float(lane, a), float(lane, b), integer(lane, a), integer(lane, b));
    let count = (b < width(lane).into()).then_some(b);
    Some(match (op, lane) {
        (Binary::And, _) => a & b,
        (Binary::Or, _) => a | b,
        (Binary::Xor, _) => a ^ b,
        (Binary::Add, F32 | F64) => round(lane, x + y),
        (Binary::Sub, F32 | F64) => round(lane, x - y),
        (Binary::Mul, F32 | F64) => round(lane, x * y),
        (Binary::Div, F32 | F64) => round(lane, x / y),
        (Binary::Min | Binary::Max, F32 | F64) if x.is_nan() || y.is_nan() => round(lane, f64::NAN),
        (Binary::Min, F32 | F64) => round(lane, std::cmp::min_by(x, y, f64::total_cmp)),
        (Binary::Max, F32 | F64) => round(lane, std::cmp::max_by(x, y, f64::total_cmp)),
        (Binary::PickLess, F32 | F64) => [b, a][usize::from(x < y)],
        (Binary::PickGreater, F32 | F64) => [b, a][usize::from(x > y)],
        (Binary::Add, I32 | I64) => wrap(lane, m.wrapping_add(n)),
        (Binary::Sub, I32 | I64) => wrap(lane, m.wrapping_sub(n)),
        (Binary::Mul, I32 | I64) => wrap(lane, m.wrapping_mul(n)),
        (Binary::Div, I32 | I64) => wrap(lane, m.checked_div(n)?),
        (Binary::DivUnsigned, I32 | I64) => a.checked_div(b)?,
        (Binary::Min, I32 | I64) => wrap(lane, m.min(n)),
        (Binary::Max, I32 | I64) => wrap(lane, m.max(n)),
        (Binary::MinUnsigned, I32 | I64) => a.min(b),
        (Binary::MaxUnsigned, I32 | I64) => a.max(b),
        (Binary::Shl, I32 | I64) => wrap(lane, m << count?),
        (Binary::ShrLogical, I32 | I64) => a >> count?,
        (Binary::ShrArithmetic, I32 | I64) => wrap(lane, m >> count?),
        _ => return None,
    })
}

fn by_halves(op: Binary, lane: Lane, values: &[u64]) -> u64 {
    let (low, high) = values.split_at(values.len() / 2);
    let combined: Vec<u64> = low.iter().zip(high).map(|(&a, &b)| binary(op, lane, [a, b]).unwrap()).collect();
    if let [total] = combined[..] { total } else { by_halves(op, lane, &combined) }
}

fn forms_and_lanes(target: Target) -> impl Iterator<Item = (Form, Lane)> {
    Form::both(target).flat_map(|form| [Bool, I32, I64, F32, F64].map(|lane| (form, lane)))
}

fn unary_ops(target: Target) {
    use Unary::*;
    for (form, lane) in forms_and_lanes(target) {
        for op in [Neg, Abs, Sqrt, Floor, Ceil, Truncate, RoundEven, Not, Popcount, LeadingZeros] {
            if unary(op, lane, 1).is_some() && !(form.vector && matches!(op, Popcount | LeadingZeros)) {
                check(form, ([lane], lane), |b, [x]| b.unary(op, x), |[x]| unary(op, lane, x));
            }
        }
    }
}

fn binary_ops(target: Target) {
    use Binary::*;
    let commutative = [Add, Mul, Min, Max, MinUnsigned, MaxUnsigned, And, Or, Xor];
    let others = [Sub, Div, DivUnsigned, PickLess, PickGreater, Shl, ShrLogical, ShrArithmetic];
    for (form, lane) in forms_and_lanes(target) {
        for op in commutative.into_iter().chain(others).filter(|&op| binary(op, lane, [1, 1]).is_some()) {
            if form.vector && matches!(op, Div | DivUnsigned) && !lane.is_float() {
                continue;
            }
            check(form, ([lane; 2], lane), |b, [x, y]| b.binary(op, x, y), |row| binary(op, lane, row));
            let constants = if form.target.lanes() > 4 || matches!(op, Div | DivUnsigned) {
                samples(lane)
            } else {
                vec![samples(lane)[4]]
            };
            for y in constants {
                let body = |b: &Builder, [x]: [Value; 1]| b.binary(op, x, b.constant(lane.scalar(), y));
                check(form, ([lane], lane), body, |[x]| binary(op, lane, [x, y]));
            }
            if form.vector && commutative.contains(&op) {
                let column: Vec<u64> = (0..32).map(|at| samples(lane)[(at + at / 8) % 9]).collect();
                let found = form.map(&[(lane, &column)], |b, x| b.horizontal(op, x[0])).unwrap_or_default();
                for (x, found) in column.chunks(form.target.lanes()).zip(found.chunks(form.target.lanes())) {
                    let expected = by_halves(op, lane, x);
                    let is_nan = |bits| lane.is_float() && float(lane, bits).is_nan();
                    assert!(found[0] == expected || is_nan(found[0]) && is_nan(expected), "{form:?} {op:?} {lane:?}");
                }
            }
        }
    }
}

fn rotations(target: Target) {
    for (form, lane) in forms_and_lanes(target).filter(|(_, lane)| matches!(lane, I32 | I64)) {
        for right in [width(lane) - 13, 5] {
            let body = |b: &Builder, [x]: [Value; 1]| {
                b.or(b.shr_logical(x, b.integer(x, right.into())), b.shl(x, b.integer(x, 13)))
            };
            check(form, ([lane], lane), body, |[x]| Some(wrap(lane, (x >> right | x << 13) as i64)));
        }
    }
}

/// Nothing is mapped at these addresses, so one that became a load would fault. Enough are alive to use every register.
fn prefetches(target: Target) {
    let b = Builder::new("test".into(), 1, target, target.lanes());
    let offsets = [0, 8, 13, -8, -300, 4096, 70_001, 1 << 29];
    let zeros = Vec::from_iter((0..16).map(|at| b.load_in_order(I64.scalar(), Access::at(b.parameter(0), 8 * at))));
    for &base in &zeros {
        for (offset, scale) in offsets.into_iter().zip([1, 2, 4, 8].into_iter().cycle()) {
            b.push(Statement::Prefetch(Access::at(base, offset)));
            b.push(Statement::Prefetch(Access { index: Some((zeros[3], scale)), ..Access::at(base, offset) }));
        }
    }
    let functions = [finish(b)];
    let listing = emit::disassemble(&emit::link(&functions, &Options::new(target)).unwrap(), target);
    let is_prefetch = |line: &&str| ["prefetcht0 ", "m pldl1keep, "].iter().any(|name| line.contains(name));
    assert_eq!(listing.lines().filter(is_prefetch).count(), 2 * zeros.len() * offsets.len(), "{listing}");
    assert!(matches!(run(&functions, target, &mut [0; 128]), None | Some(0)));
}

fn comparisons_and_selections(target: Target) {
    use Condition::*;
    for (form, lane) in forms_and_lanes(target) {
        let choose = |[condition, x, y]: [u64; 3]| Some(if condition == 1 { x } else { y });
        check(form, ([Bool, lane, lane], lane), |b, [condition, x, y]| b.select(condition, x, y), choose);
        let conditions: &[_] = match lane {
            Bool => &[],
            F32 | F64 => &[Eq, Ne, Lt, Le],
            I32 | I64 => &[Eq, Ne, Lt, Le, LtUnsigned, LeUnsigned],
        };
        for &condition in conditions {
            let holds = |[a, b]: [u64; 2]| {
                let order = match condition {
                    LtUnsigned | LeUnsigned => a.partial_cmp(&b),
                    _ if lane.is_float() => float(lane, a).partial_cmp(&float(lane, b)),
                    _ => integer(lane, a).partial_cmp(&integer(lane, b)),
                };
                Some(u64::from(order.map_or(condition == Ne, |order| match condition {
                    Eq => order.is_eq(),
                    Ne => order.is_ne(),
                    Lt | LtUnsigned => order.is_lt(),
                    Le | LeUnsigned => order.is_le(),
                })))
            };
            check(form, ([lane; 2], Bool), |b, [x, y]| b.compare(condition, x, y), holds);
            let body = |b: &Builder, [x, y]: [Value; 2]| b.select(b.compare(condition, x, y), x, y);
            check(form, ([lane; 2], lane), body, |[x, y]| choose([holds([x, y])?, x, y]));
            let known = samples(lane)[4];
            let body = |b: &Builder, [y]: [Value; 1]| b.compare(condition, b.constant(lane.scalar(), known), y);
            check(form, ([lane], Bool), body, |[y]| holds([known, y]));
        }
    }
}

fn conversions(target: Target) {
    for (form, from) in forms_and_lanes(target).filter(|&(_, lane)| lane != Bool) {
        for (to, signed) in NUMBERS.into_iter().flat_map(|to| [(to, false), (to, true)]) {
            let expected = |[bits]: [u64; 1]| {
                let whole = if signed { integer(from, bits).into() } else { i128::from(bits) };
                let x = float(from, bits);
                let half = 2f64.powi(width(to) as i32 - 1);
                match (from.is_float(), to) {
                    (true, F32 | F64) => Some(round(to, x)),
                    (true, _) => {
                        let range = if signed { -half..half } else { 0.0..2.0 * half };
                        range.contains(&x).then(|| wrap(to, x as i128 as i64))
                    }
                    (false, F32) => Some((whole as f32).to_bits().into()),
                    (false, F64) => Some((whole as f64).to_bits()),
                    (false, _) => Some(wrap(to, whole as i64)),
                }
            };
            check(form, ([from], to), |b, [x]| b.convert(x, to, signed), expected);
            if signed && width(from) == width(to) {
                check(form, ([from], to), |b, [x]| b.bitcast(x, to), |[bits]| Some(bits));
            }
        }
    }
}

fn multiply_adds(target: Target) {
    for form in Form::both(target) {
        let single = |row: [u64; 3]| {
            let [x, y, z] = row.map(|bits| f32::from_bits(bits as u32));
            Some(if target.has_fma() { x.mul_add(y, z) } else { x * y + z }.to_bits().into())
        };
        let double = |row: [u64; 3]| {
            let [x, y, z] = row.map(f64::from_bits);
            Some(if target.has_fma() { x.mul_add(y, z) } else { x * y + z }.to_bits())
        };
        check(form, ([F32; 3], F32), |b, [x, y, z]| b.mul_add(x, y, z), single);
        check(form, ([F64; 3], F64), |b, [x, y, z]| b.mul_add(x, y, z), double);
    }
}

fn packed_dot_products(target: Target) {
    for form in Form::both(target).filter(|form| form.vector) {
        for &packing in Packing::ALL {
            let dot = |[a, b, sum]: [u64; 3]| Some(packing.dot_add(a as u32, b as u32, sum as u32).into());
            check(form, ([I32; 3], I32), |b, [x, y, sum]| b.dot_add(packing, x, y, sum), dot);
        }
    }
}

fn moves_between_lanes(target: Target) {
    for (form, lane) in forms_and_lanes(target).filter(|(form, _)| form.vector) {
        let lanes = form.target.lanes();
        let column: Vec<u64> = (0..2 * lanes as i64).map(|at| wrap(lane, (at + at / 3 + 1) * 0x1_0000_0101)).collect();
        let (x, y) = column.split_at(lanes);
        let one_set: Vec<u64> = (0..lanes).map(|at| u64::from(at == lanes - 1)).collect();
        let expect = |source: &dyn Fn(usize) -> usize, body: &dyn Fn(&Builder, &[Value]) -> Value| {
            if let Some(found) = form.map(&[(lane, x), (lane, y), (Bool, &one_set)], body) {
                assert_eq!(found, (0..lanes).map(|at| column[source(at)]).collect::<Vec<_>>(), "{form:?} {lane:?}");
            }
        };
        expect(&|_| 3, &|b, v| b.extract(v[0], 3));
        expect(&|at| at, &|b, v| b.select(b.horizontal(Binary::Or, v[2]), v[0], v[1]));
        expect(&|at| lanes + at, &|b, v| b.select(b.splat(b.horizontal(Binary::And, v[2])), v[0], v[1]));
        expect(&|at| lanes + at, &|b, v| b.lane_by_lane([v[1]], |[scalar]| scalar));
        let patterns: [&dyn Fn(usize) -> usize; 9] = [
            &|at| at % 2 * lanes + at / 2,
            &|at| lanes - 1 - at,
            &|at| (at * at * 5 + 7) % (2 * lanes),
            &|at| 2 * at + 1,
            &|at| lanes + (at ^ 1),
            &|at| at % 2 * lanes + at / 4 * 4 + at % 4 / 2,
            &|at| at % 2 * lanes + at / 4 * 4 + at % 4 / 2 + 2,
            &|at| at % 4 / 2 * lanes + at / 4 * 4 + at % 2 + 2,
            &|at| (at / 4 * 8 + 4 + at % 4) % (2 * lanes),
        ];
        for pattern in patterns.into_iter().filter(|_| width(lane) == 32) {
            expect(pattern, &|b, v| b.shuffle(v[0], v[1], pattern));
        }
    }
}

fn loads_and_stores(target: Target) {
    let narrow = [(Memory::I8, 1), (Memory::U8, 1), (Memory::I16, 2), (Memory::U16, 2)].map(|form| (I32, form));
    let whole = NUMBERS.map(|lane| (lane, (Memory::Whole, width(lane) as usize / 8)));
    let before: Vec<u8> = (0..800).map(|at| (at * 37 + at / 256 + 11) as u8).collect();
    for (form, (lane, (memory, bytes))) in
        Form::both(target).flat_map(|f| narrow.iter().chain(&whole).map(move |&m| (f, m)))
    {
        let all = (1i64 << form.target.lanes()) - 1;
        let sets = [all, all >> 1, all >> (form.target.lanes() / 2), 1, 0x69ca];
        for (scattered, set) in [false, true].into_iter().flat_map(|scattered| sets.map(|set| (scattered, set))) {
            // The lanes in `set` are loaded from byte 129 on, then stored whole at byte 300 and as they were at 601.
            let b = form.builder(1);
            let numbers = if form.vector { b.lane_numbers() } else { b.constant(I32.scalar(), 0) };
            let index = if scattered && form.vector { b.unary(Unary::Neg, numbers) } else { b.index(0) };
            let bit = b.and(b.shr_logical(b.integer(numbers, set), numbers), b.integer(numbers, 1));
            let count = set.trailing_ones() as usize;
            let first = if form.vector && (1..form.target.lanes()).contains(&count) {
                Active::First(count as u8)
            } else {
                Active::All
            };
            let active =
                if count == 0 { Active::Where(b.compare(Condition::Ne, bit, b.integer(bit, 0))) } else { first };
            let access =
                Access { base: b.parameter(0), index: Some((index, bytes as u8)), offset: 129, memory, active };
            let value = b.load(form.ty(lane), access);
            b.store(Access::at(b.parameter(0), 300), value);
            b.store(Access { offset: 601, active: first, ..access }, value);
            let (mut found, mut expected) = (before.clone(), before.clone());
            if run(&[finish(b)], form.target, &mut found).is_none() {
                continue;
            }
            for at in 0..if form.vector { form.target.lanes() } else { 1 } {
                let place = |start: usize| if scattered { start - at * bytes } else { start + at * bytes };
                let mut value =
                    if set >> at & 1 == 1 { before[place(129)..][..bytes].to_vec() } else { vec![0; bytes] };
                let is_negative = matches!(memory, Memory::I8 | Memory::I16) && value[bytes - 1] > 127;
                value.resize(bytes.max(4), if is_negative { 255 } else { 0 });
                expected[300 + at * value.len()..][..value.len()].copy_from_slice(&value);
                if first == Active::All || at < count {
                    expected[place(601)..][..bytes].copy_from_slice(&value[..bytes]);
                }
            }
            assert_eq!(found, expected, "{form:?} {lane:?} {memory:?} scattered: {scattered}, lanes: {set:b}");
        }
    }
}

/// Gives the `n`th Fibonacci number through a large frame, or -1 if `n` is negative.
fn fibonacci(target: Target) -> Function {
    let b = Builder::new("fibonacci".into(), 1, target, target.lanes());
    let n = b.parameter(0);
    b.when(b.compare(Condition::Lt, n, b.index(0)), || b.push(Statement::Return(b.constant(I32.scalar(), u64::MAX))));
    let pair = b.fold((b.index(0), n, 1), &[b.index(0), b.index(1)], |_, pair| vec![pair[1], b.add(pair[0], pair[1])]);
    let frame = b.allocate(300 << 10);
    b.store(Access::at(frame, 0), b.add(pair[0], b.and(frame, b.index(63))));
    b.push(Statement::Return(b.load_in_order(I32.scalar(), Access::at(frame, 0))));
    finish(b)
}

fn loops_branches_and_calls(target: Target) {
    let b = Builder::new("entry".into(), 1, target, target.lanes());
    let datum = b.add(b.data(&[Datum::Integer(7), Datum::DistanceTo(FunctionId(39))]), b.index(8));
    let iteration = |state: &[Value]| {
        let address = b.add(datum, b.load(I64.scalar(), Access::at(datum, 0)));
        let call = |callee| vec![b.call(callee, &[state[0]])];
        let is_even = b.compare(Condition::Eq, b.and(state[0], b.index(1)), b.index(0));
        let term = b.branch(is_even, || call(Callee::Local(FunctionId(2))), || call(Callee::Address(address)));
        vec![b.add(state[0], b.index(1)), b.add(state[1], term[0])]
    };
    let initial = [b.index(-2), b.constant(I32.scalar(), 0)];
    let state = b.while_loop(&initial, |state| b.compare(Condition::Le, state[0], b.index(10)), iteration);
    b.push(Statement::Return(state[1]));
    // Enough functions to be compiled on several threads, by both emitters.
    let callees = (0..40).map(|at| fibonacci([target, target.narrow()][at % 2]));
    let functions: Vec<_> = [b.finish()].into_iter().chain(callees).collect();
    assert_eq!(run(&functions, target, &mut []), target.runs_here().then_some(143 - 2));
}

/// Cranelift finds these instructions by matching trees, which a new release of it may spell otherwise.
#[test]
fn cranelift_uses_the_features_of_the_level() {
    let listing = |level| {
        let target = Target::new(level).narrow();
        let b = Builder::new("dots".into(), 1, target, target.lanes());
        let at = |offset| Access::at(b.parameter(0), offset);
        let [x, y, z] = [0, 16, 32].map(|offset| b.load(I32.vector(), at(offset)));
        let float = b.load(F32.vector(), at(48));
        b.store(
            at(0),
            [Packing::Bytes, Packing::SignedBytes, Packing::Halves]
                .into_iter()
                .fold(z, |sum, it| b.dot_add(it, x, y, sum)),
        );
        b.store(at(48), b.mul_add(float, float, float));
        emit::disassemble(&emit::link(&[b.finish()], &Options::new(target)).unwrap(), target)
    };
    let x86 = listing(Level::Avx512Vnni);
    assert!(["vpdpbusd xmm", "vpmaddwd xmm", "vfmadd"].iter().all(|mnemonic| x86.contains(mnemonic)), "{x86}");
    assert!(listing(Level::Avx2Vnni).contains("vpdpbusd xmm"));
    for (level, mnemonic) in [(Level::NeonI8mm, " usdot v"), (Level::NeonDotProd, " sdot v")] {
        let arm = listing(level);
        assert!(arm.contains(mnemonic) && !arm.contains(".inst"), "{arm}");
    }
}

#[test]
fn listings() {
    let target = Target::new(Level::Baseline);
    let functions = [fibonacci(target)];
    assert!(emit::cranelift_ir(&functions, target).contains("explicit_slot 307264"));
    let text = emit::disassemble(&emit::link(&functions, &Options::new(target)).unwrap(), target);
    assert!(text.starts_with("fibonacci:\n       0  push rbp\n") && text.ends_with("ret\n"), "{text}");
}
