use fastrand::Rng;

use super::*;
use crate::eval::{Plain, evaluate};
use crate::{passes, text};

const SYMBOLS: [Symbol; 3] = [
    Symbol { index: 0, least: 0, most: 9 },
    Symbol { index: 1, least: 1, most: 4 },
    Symbol { index: 2, least: 5, most: 12 },
];

fn points() -> Vec<[usize; 3]> {
    (0..=9).flat_map(|x| (1..=4).flat_map(move |y| (5..=12).map(move |z| [x, y, z]))).collect()
}

/// A random size, and what plain arithmetic gives at each point.
fn draw(random: &mut Rng, points: &[[usize; 3]], depth: usize) -> (Size, Vec<i64>) {
    if depth == 0 {
        let (index, constant) = (random.usize(..4), random.i64(-6..12));
        return match SYMBOLS.get(index) {
            Some(&symbol) => (symbol.into(), points.iter().map(|point| point[index] as i64).collect()),
            None => (constant.into(), vec![constant; points.len()]),
        };
    }
    let other_depth = random.usize(..depth);
    let (x, xs) = draw(random, points, depth - 1);
    let (y, ys) = draw(random, points, other_depth);
    let divisor = random.i64(1..7);
    let (size, plain): (_, &dyn Fn(i64, i64) -> i64) = match random.u8(..7) {
        0 => (x + y, &|x, y| x + y),
        1 => (x - y, &|x, y| x - y),
        2 => (x * y, &|x, y| x * y),
        3 => (x.min(y), &i64::min),
        4 => (x.max(y), &i64::max),
        5 => (x.div_floor(divisor), &|x, _| x.div_euclid(divisor)),
        _ => (x.div_ceil(divisor), &|x, _| -(-x).div_euclid(divisor)),
    };
    (size, xs.into_iter().zip(ys).map(|(x, y)| plain(x, y)).collect())
}

#[test]
fn sizes_agree_with_plain_arithmetic() {
    let (random, points) = (&mut Rng::with_seed(1), points());
    for round in 0..1500 {
        let (size, expected) = draw(random, &points, 1 + round % 4);
        let (least, most) = size.bounds();
        for (point, &expected) in points.iter().zip(&expected) {
            assert_eq!(size.evaluate(point), expected, "{size} at {point:?}");
            assert!((least..=most).contains(&expected), "{size} is {expected}, outside {least}..={most}");
        }
        assert_eq!(format!("{size:#}").parse(), Ok(size.clone()));
        let fixed = size.substitute(|symbol| points[round % points.len()][symbol.index as usize].into());
        assert_eq!(fixed.as_constant(), Some(expected[round % points.len()]));

        let (factor, _) = draw(random, &points, 2);
        assert_eq!((&size * &factor).div_exact(&factor), (factor != Size::ZERO).then_some(size));
    }
}

#[test]
fn equal_sizes_have_one_form() {
    let [n, m, _] = &SYMBOLS.map(Size::from);
    assert_eq!((n + 1) * (m + 2) - n * m, m + n * 2 + 2);
    assert_eq!(n.div_ceil(2).div_ceil(2), n.div_ceil(4));
    assert_eq!((n * 6 + 3).div_floor(4), (n * 3 + 1).div_floor(2));
    assert_eq!(n.clone().min(n + m), *n);
    assert_eq!(n.div_floor(2).min(n), n.div_floor(2));
    assert_eq!((n * m).max(n), n * m);
    assert_eq!(n.clone().min(4).max(n), *n);
    assert_eq!((n - n.div_floor(2) * 2).bounds(), (0, 1));
    assert_eq!((n * m * 2 - n.div_ceil(2) - 3).to_string(), "2*s0*s1 - div(s0 + 1, 2) - 3");
}

#[test]
fn a_boundary_is_read_as_it_was_written() {
    let text = "[s0[0..9], s1[3..3]] [[s0[0..9], 4], []] -> [padded[2*s0[0..9] + 1]]";
    assert_eq!(text.parse::<Boundary>().unwrap().to_string(), text);
    assert!("[] [[s0[0..9]]] -> []".parse::<Boundary>().is_err());
    (0..text.len()).for_each(|length| assert!(text[..length].parse::<Boundary>().is_err()));
}

#[test]
fn sizes_and_masks_survive_the_passes_and_specialize() {
    let source = "hlo 1

@main() {
  %0 = constant i64[4] {1, 2, 3, 4}
  %1 = size value=\"s0[0..4] + 7\" -> i64[]
  %2 = mask(%0, %1) dimension=0 length=\"s0[0..4]\" -> i64[4]
  return %2
}
";
    let computation = passes::optimize(&text::parse(source).unwrap()).unwrap();
    assert_eq!(computation.to_string(), source);
    let results = evaluate(&specialize(&computation, &[2]).unwrap(), &[], &Plain).unwrap();
    assert_eq!(results[0].to_i64s(), [1, 2, 9, 9]);
    assert!(specialize(&computation, &[5]).is_err());
    assert!(evaluate(&computation, &[], &Plain).is_err());
}
