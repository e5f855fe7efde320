//! Every expansion is compared with the evaluator, and must leave only what the module's description allows.

use fastrand::Rng;

use super::*;
use crate::ElementType::{self, *};
use crate::eval::{Plain, evaluate};
use crate::*;

fn is_native(element: ElementType) -> bool {
    element == Bool || element.bits() >= 8 && !element.is_narrow_float() && !element.is_complex()
}

fn assert_expanded(computation: &Computation) {
    for instruction in computation.instructions() {
        let values = || instruction.operands.iter().chain(&instruction.results).map(|&value| computation.shape(value));
        let is_copy = || values().all(|shape| shape.bytes() == computation.shape(instruction.result()).bytes());
        let allowed = match &instruction.op {
            Op::Bitcast(_) => is_copy(),
            Op::Convert(_) if values().all(|shape| shape.element.is_integer()) && is_copy() => true,
            Op::Fft { .. } | Op::CustomCall(_) => true,
            _ => values().all(|shape| is_native(shape.element)),
        };
        let rules = [convolution::RULE, linear_algebra::RULE, elementwise::RULE];
        assert!(allowed && rules::find(&rules, computation, instruction).is_none(), "{instruction:?} is left");
        instruction.op.regions().into_iter().for_each(|region| assert_expanded(region));
    }
}

/// Real and imaginary parts alike.
fn numbers(tensor: &Tensor) -> Vec<f64> {
    let real = tensor.element().real();
    tensor.reinterpret(Shape::new(real, &[tensor.bytes().len() / real.bytes()])).unwrap().to_f64s()
}

/// `tolerance` counts epsilons of the largest part in each run of `span` elements. With 0, the bits must be equal.
fn check_within(computation: &Computation, arguments: &[Tensor], tolerance: f64, span: usize) {
    let expanded = expand(computation).unwrap();
    assert_expanded(&expanded);
    assert!(is_needed(computation) || expanded == *computation);
    let [expected, found] = [computation, &expanded].map(|which| evaluate(which, arguments, &Plain).unwrap());
    for (expected, found) in expected.iter().zip(&found) {
        assert_eq!(expected.shape(), found.shape());
        let Some(format) = expected.element().real().float_format() else {
            assert_eq!(expected.to_i64s(), found.to_i64s(), "{computation}");
            continue;
        };
        let parts = 1 + usize::from(expected.element().is_complex());
        let (expected, found) = (numbers(expected), numbers(found));
        for (run, (expected, found)) in expected.chunks(span * parts).zip(found.chunks(span * parts)).enumerate() {
            let size = expected.iter().filter(|x| x.is_finite()).fold(0.0, |size, x| x.abs().max(size));
            let bound = tolerance * (format.epsilon() * size + format.decode(1));
            let agree = |(x, y): (&f64, &f64)| {
                x.to_bits() == y.to_bits() || x.is_nan() && y.is_nan() || tolerance > 0.0 && (x - y).abs() <= bound
            };
            let inputs = || arguments.iter().map(|x| numbers(x).chunks(parts).nth(run).map(<[_]>::to_vec));
            let inputs = || inputs().collect::<Vec<_>>();
            assert!(expected.iter().zip(found).all(agree), "{computation}{:?}: {expected:?}, {found:?}", inputs());
        }
    }
}

/// Checks the op, if it accepts these operands.
fn check_op(op: Op, arguments: &[Tensor], tolerance: f64, span: usize) -> bool {
    let region = Builder::region(arguments.iter().map(|x| x.shape().clone()), |b, x| b.push(op, x));
    region.map(|region| check_within(&region, arguments, tolerance, span)).is_ok()
}

fn from_bytes(shape: Shape, bytes: impl Iterator<Item = u8>) -> Tensor {
    let fit = |byte| shape.element.stored_byte(byte);
    Tensor::new(shape.clone(), bytes.take(shape.bytes()).map(fit).collect::<Vec<_>>()).unwrap()
}

fn from_numbers(element: ElementType, dims: &[usize], mut number: impl FnMut() -> f64) -> Tensor {
    let shape = Shape::new(element, dims);
    let numbers = (0..shape.bytes() / element.real().bytes()).map(|_| number()).collect();
    Tensor::vector(numbers).convert(element.real()).unwrap().reinterpret(shape).unwrap()
}

/// Numbers at and beside the ties and limits of all types.
fn awkward(element: ElementType, count: usize, random: &mut Rng) -> Tensor {
    if element.bytes() == 1 {
        return from_bytes(Shape::new(element, &[count]), std::iter::repeat_with(|| random.u8(..)));
    }
    if element.is_integer() {
        let integer =
            |_| (random.i64(-600..600) << random.choice([0, 0, 15, 22, 54]).unwrap()).wrapping_add(random.i64(-1..=1));
        return Tensor::vector((0..count).map(integer).collect()).convert(element).unwrap();
    }
    let format = element.real().float_format().unwrap();
    let (least, greatest) = (format.decode(1), format.decode(format.max_finite()));
    let special = [0.0, 0.0, 0.5, 1.0, 1.0, least, greatest, 65520.0, 710.0, f64::INFINITY, f64::NAN];
    from_numbers(element, &[count], || {
        let size = match random.u8(..4) {
            0 => random.choice(special).unwrap(),
            1 => random.f64() * 3.0,
            2 => f64::from(random.u8(..40)) * 2_f64.powi(random.i32(-22..14)),
            _ => format.decode(random.u64(..=format.max_finite())),
        };
        let nudge = random.choice([0.0, 0.0, 0.0, 1.0, -1.0]).unwrap() * format.epsilon();
        size * (1.0 + nudge) * random.choice([-1.0, 1.0]).unwrap()
    })
}

#[test]
fn elementwise_ops_of_every_type() {
    let random = &mut Rng::with_seed(1);
    for &element in ElementType::ALL {
        let operands = [(); 2].map(|()| awkward(element, 600, random));
        let tolerance = |op: &Op| match op {
            _ if !element.is_complex() => 0.0,
            // These magnify the rounding of a logarithm.
            Op::Binary(BinaryOp::Pow) => 1e4,
            _ => 4.0,
        };
        let compares = Direction::ALL
            .iter()
            .flat_map(|&direction| [false, true].map(|total_order| Op::Compare { direction, total_order }));
        let precisions = [(1, 0), (2, 1), (5, 10), (8, 7), (8, 30), (11, 3)]
            .map(|(exponent_bits, mantissa_bits)| Op::ReducePrecision { exponent_bits, mantissa_bits });
        for op in UnaryOp::ALL.iter().map(|&op| Op::Unary(op)).chain(precisions) {
            check_op(op.clone(), &operands[..1], tolerance(&op), 1);
        }
        for op in BinaryOp::ALL.iter().map(|&op| Op::Binary(op)).chain(compares) {
            check_op(op.clone(), &operands, tolerance(&op), 1);
        }
    }
}

#[test]
fn conversions_and_bitcasts_between_all_types() {
    let random = &mut Rng::with_seed(2);
    for &from in ElementType::ALL {
        let x = awkward(from, 768, random);
        for &to in ElementType::ALL {
            assert!(check_op(Op::Convert(to), std::slice::from_ref(&x), 0.0, 1));
            let ratio = (to.bits() / from.bits()).max(1);
            let grouped = from_bytes(Shape::new(from, &[6, ratio]), x.bytes().iter().copied());
            let regroups = from.bits().max(to.bits()).is_multiple_of(from.bits().min(to.bits()));
            assert!(check_op(Op::Bitcast(to), &[grouped], 0.0, 1) || !regroups);
        }
    }
}

#[test]
fn every_bit_pattern_survives_being_moved_in_f32() {
    for &element in ElementType::ALL.iter().filter(|element| element.is_narrow_float()) {
        let bytes = (0..=u16::MAX).flat_map(|bits| bits.to_le_bytes().into_iter().take(element.bytes()));
        let x = from_bytes(Shape::new(element, &[1 << element.bits()]), bytes);
        let moved = Builder::region([x.shape().clone()], |b, p| Ok([b.broadcast(p[0], &[1, x.dims()[0]], &[1])?]));
        let found = evaluate(&expand(&moved.unwrap()).unwrap(), std::slice::from_ref(&x), &Plain).unwrap();
        assert!(found[0].bytes() == x.bytes(), "{element}");
        assert!(check_op(Op::Convert(F32), &[x], 0.0, 1));
    }
}

const STRUCTURAL_OPS: &str = "hlo 1
@add(%a: T[], %b: T[]) { %c = add(%a, %b) return %c }
@max(%a: T[], %b: T[]) { %c = max(%a, %b) return %c }
@less(%a: T[], %b: T[]) { %c = compare(%a, %b) direction=lt return %c }
@by_second(%a: i32[], %b: i32[], %c: T[], %d: T[]) { %e = call(%c, %d) callee=@less return %e }
@more(%n: i32[], %x: T[4,4]) { %limit = constant i32[] {3} %c = compare(%n, %limit) direction=lt return %c }
@again(%n: i32[], %x: T[4,4]) { %one = constant i32[] {1} %m = add(%n, %one) %y = max(%x, %x) return %m, %y }
@main(%p: T[4,4], %q: T[4,4], %s: T[], %i: i32[], %at: i32[4]) {
  %x = add(%p, %q)
  %c = compare(%x, %p) direction=gt
  %positions = iota shape=i32[4,4] dimension=1
  %1 = iota shape=T[4,3] dimension=1
  %2 = select(%c, %x, %q)
  %3 = broadcast(%s) to=[2, 3] mapping=[]
  %4 = transpose(%x) permutation=[1, 0]
  %5 = pad(%4, %s) padding=[{}, {low=-1 high=2 interior=1}]
  %6 = concatenate(%p, %5) dimension=1
  %7 = dynamic_slice(%6, %i, %i) sizes=[2, 2]
  %8 = dynamic_update_slice(%q, %7, %i, %i)
  %9 = gather(%x, %at) window=[1] collapsed=[0] index_map=[0] index_vector=1 sizes=[1, 4]
  %10 = scatter(%p, %at, %q) window=[1] collapsed=[0] index_map=[0] index_vector=1 combiner=@add
  %11 = scatter(%p, %at, %q) window=[1] collapsed=[0] index_map=[0] index_vector=1 combiner=@max
  %12 = dot(%p, %x) lhs_contracting=[1] rhs_contracting=[0] element=T
  %13 = dot(%p, %positions) lhs_contracting=[1] rhs_contracting=[0] element=T
  %14 = dot(%p, %q) lhs_contracting=[1] rhs_contracting=[0] element=f32
  %15 = reduce(%x, %s) dimensions=[1] reducer=@add
  %16 = reduce(%x, %s) dimensions=[0] reducer=@max
  %17 = reduce_window(%p, %s) window=[{size=2 low=1 high=-1}, {size=3 high=2}] reducer=@add
  %18 = select_and_scatter(%q, %17, %s) window=[{size=2 low=2 high=-2}, {size=3 high=2}] select=@less scatter=@add
  %19 = cumulative(%p) dimension=0 reversed=true reducer=@add
  %20, %21 = sort(%positions, %x) dimension=1 comparator=@by_second
  %22, %23 = while(%i, %x) condition=@more body=@again
  %24 = case(%i, %s, %s) branches=[@add, @max]
  %25 = barrier(%x)
  return %1, %2, %3, %8, %9, %10, %11, %12, %13, %14, %15, %16, %18, %19, %20, %21, %23, %24, %25, %p
}";

#[test]
fn structural_ops_of_every_type() {
    let random = &mut Rng::with_seed(3);
    for &element in ElementType::ALL {
        let computation = text::parse(&STRUCTURAL_OPS.replace('T', element.name())).unwrap();
        let mut small = |dims: &[usize]| from_numbers(element, dims, || f64::from(random.i8(1..40)) / 8.0);
        let arguments =
            [small(&[4, 4]), small(&[4, 4]), small(&[]), Tensor::scalar(1), Tensor::vector(vec![2, 0, 2, 9])];
        check_within(&computation, &arguments, 0.0, 1);
        check_op(Op::TopK(9), &[awkward(element, 12, random)], 0.0, 1);
        assert!(check_op(Op::Constant(awkward(element, 5, random)), &[], 0.0, 1));
    }
}

#[test]
fn powers_with_constant_exponents() {
    for exponent in [-3, 0, 1, 6] {
        let x = awkward(I64, 50, &mut Rng::with_seed(4));
        let power = Builder::region([x.shape().clone()], |b, x| Ok([b.term(x[0]).pow(exponent).value()?])).unwrap();
        check_within(&power, &[x], 0.0, 1);
        assert!(exponent < 0 || expand(&power).unwrap().instructions().len() < 50);
    }
}

#[test]
fn random_convolutions() {
    let random = &mut Rng::with_seed(5);
    for _ in 0..500 {
        let spatial = random.usize(1..=2);
        let dimension = |_| WindowDimension {
            size: random.usize(1..=4),
            stride: random.choice([1, 1, 2, 3]).unwrap(),
            low: random.i64(-2..5),
            high: random.i64(-2..5),
            lhs_dilation: random.usize(1..=4),
            rhs_dilation: random.choice([1, 1, 2, 3]).unwrap(),
            reversed: random.bool(),
        };
        let window: Window = (0..spatial).map(dimension).collect();
        let (feature_groups, batch_groups) = random.choice([(1, 1), (1, 1), (2, 1), (1, 2)]).unwrap();
        let sizes: Vec<_> = (0..spatial).map(|_| random.usize(..7)).collect();
        let taps: Vec<_> = window.iter().map(|dimension| dimension.size).collect();
        let [(input, x), (filter, w), (output, _)] =
            [([4, 2 * feature_groups], &sizes), ([4, 2], &taps), ([0, 0], &taps)].map(|(leading, rest)| {
                let mut order: Vec<_> = (0..spatial + 2).collect();
                random.shuffle(&mut order);
                let mut dims = order.clone();
                order.iter().zip(leading.iter().chain(rest)).for_each(|(&axis, &size)| dims[axis] = size);
                let layout = ConvolutionLayout { batch: order[0], feature: order[1], spatial: order[2..].into() };
                (layout, from_numbers(F32, &dims, || random.i8(-9..9).into()))
            });
        let convolution = Convolution { window, input, filter, output, feature_groups, batch_groups, element: F32 };
        assert!(check_op(Op::Convolution(Box::new(convolution)), &[x, w], 0.0, 1));
    }
}

#[test]
fn a_convolution_of_countless_phases_is_refused() {
    let (taps, layout) = (1_u64 << 39, "{batch=0 feature=1 spatial=[2]}");
    let program = format!(
        "hlo 1 @main(%x: f32[1,1,2], %w: f32[1,1,{taps}]) {{
           %y = convolution(%x, %w) window=[{{size={taps} lhs_dilation={taps}}}]
             input={layout} filter={layout} output={layout} element=f32
           return %y }}"
    );
    assert_eq!(expand(&text::parse(&program).unwrap()).unwrap_err().kind, ErrorKind::Limit);
}

/// A heavy diagonal, and noise in both triangles.
fn well_conditioned(element: ElementType, batch: usize, n: usize, random: &mut Rng) -> Tensor {
    let (parts, mut count) = (1 + usize::from(element.is_complex()), 0..);
    from_numbers(element, &[batch, n, n], || {
        let position = count.next().unwrap() / parts % (n * n);
        if position / n == position % n { 2.0 + random.f64() } else { (random.f64() - 0.5) / n as f64 }
    })
}

#[test]
fn cholesky_and_triangular_solves() {
    let random = &mut Rng::with_seed(6);
    for (element, batch, n) in [(F32, 2, 1), (Bf16, 1, 3), (C64, 2, 4), (F64, 2, 7), (C128, 1, 5), (F32, 1, 130)] {
        let a = well_conditioned(element, batch, n, random);
        for flags in 0..if n > 100 { 2 } else { 24 } {
            let [lower, left_side, unit_diagonal] = [1, 2, 4].map(|bit| flags & bit != 0);
            let solve = TriangularSolve { left_side, lower, unit_diagonal, form: MatrixForm::ALL[flags / 8] };
            let sides = from_numbers(element, &if left_side { [batch, n, 2] } else { [batch, 2, n] }, || random.f64());
            assert!(check_op(Op::TriangularSolve(solve), &[a.clone(), sides], 8.0, 2 * n));
        }
        assert!(check_op(Op::Cholesky { lower: n % 2 == 0 }, &[a], 8.0, n * n));
    }
    let second_is_singular = Tensor::from_vec(&[2, 2, 2], vec![4_f32, 2.0, 2.0, 5.0, 1.0, 1.0, 1.0, 1.0]).unwrap();
    assert!(check_op(Op::Cholesky { lower: true }, &[second_is_singular], 0.0, 1));
}
