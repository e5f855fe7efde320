//! Random choices and random data.

use std::cell::RefCell;
use std::ops::{Range, RangeInclusive};

use fastrand::Rng;
use luffer_hlo::{Dims, ElementType, Result, Shape, Tensor};

/// Methods take `&self`, so calls nest.
pub struct Dice {
    random: RefCell<Rng>,
    /// Floats are drawn from a continuum, so that no two are equal.
    is_smooth: bool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { random: RefCell::new(Rng::with_seed(seed)), is_smooth: false }
    }

    pub fn smooth(seed: u64) -> Self {
        Self { is_smooth: true, ..Self::new(seed) }
    }

    pub fn count(&self, range: RangeInclusive<usize>) -> usize {
        self.random.borrow_mut().usize(range)
    }

    pub fn signed(&self, range: RangeInclusive<i64>) -> i64 {
        self.random.borrow_mut().i64(range)
    }

    /// A distance that overflows 32 bits, or nearly does.
    pub fn far(&self) -> usize {
        // Some gradients store the holes of a dilation.
        if self.is_smooth {
            return 11;
        }
        self.pick(&[1 << 28, (1 << 30) - 1, 1 << 31, 1 << 32, (1 << 32) + 1])
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.count(0..=99) < chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.count(0..=choices.len() - 1)].clone()
    }

    pub fn shuffled<T, C: FromIterator<T>>(&self, items: impl IntoIterator<Item = T>) -> C {
        let mut items: Vec<_> = items.into_iter().collect();
        self.random.borrow_mut().shuffle(&mut items);
        items.into_iter().collect()
    }

    /// In order as often as not, since the compiler has paths for the usual orders.
    pub fn often_shuffled(&self, items: impl IntoIterator<Item = usize>) -> Dims {
        if self.percent(50) { items.into_iter().collect() } else { self.shuffled(items) }
    }

    pub fn subset(&self, range: Range<usize>) -> Dims {
        range.filter(|_| self.percent(50)).collect()
    }

    /// `count` numbers below `limit`, in order.
    pub fn places(&self, count: usize, limit: usize) -> Dims {
        let mut places: Dims = self.shuffled(0..limit);
        places.truncate(count);
        places.sort_unstable();
        places
    }

    /// Floats that are all the same, or within a few percent of that.
    pub fn near_mean(&self, shape: &Shape) -> Result<Tensor> {
        let (mean, spread) = (self.pick(&[0.1, 1.0, -1.7, 13.3]), self.pick(&[0.0, 0.001, 0.05]));
        let part = shape.element.real();
        let random = &mut *self.random.borrow_mut();
        let numbers = (0..shape.bytes() / part.bytes()).map(|_| mean * (1.0 + spread * random.f64()));
        Tensor::vector(numbers.collect()).convert(part)?.reinterpret(shape.clone())
    }

    /// Small integers, which every order of summation keeps exact; or, by a `wild` percent chance, harder data.
    pub fn tensor(&self, shape: &Shape, wild: usize) -> Result<Tensor> {
        let part = shape.element.real();
        let count = shape.bytes() / part.bytes();
        let flavour = if self.percent(wild) { self.count(1..=4) } else { 0 };
        let flavour = if self.is_smooth && part.is_float() { 3 } else { flavour };
        let random = &mut *self.random.borrow_mut();
        let numbers = match part.float_format() {
            Some(format) => {
                let (least, greatest) = (format.decode(1), format.decode(format.max_finite()));
                let special = [0.0, f64::INFINITY, f64::NAN, 0.5, 1.5, 2.5, least, greatest, 2_f64.powi(31), 1e19];
                let special = &special[..if flavour == 1 { 3 } else { special.len() }];
                let number = |_| match flavour {
                    1 | 2 if random.usize(..4 + count / 16) == 0 => {
                        special[random.usize(..special.len())] * if random.bool() { -1.0 } else { 1.0 }
                    }
                    3 => random.f64() * 4.0 - 2.0,
                    4 => f64::from(random.i8(..)) / 8.0,
                    _ => f64::from(random.i8(-3..=4)),
                };
                Tensor::vector((0..count).map(number).collect())
            }
            None => {
                let top = 1_i64 << (part.bits() - 1);
                let special = [top, top.wrapping_sub(1), -1, 0, part.bits() as i64, 1 << 24 | 1];
                let number = |_| match flavour {
                    _ if part == ElementType::Bool => random.i64(0..=1),
                    1 | 2 if random.bool() => special[random.usize(..special.len())],
                    3 | 4 => random.i64(..),
                    _ if part.is_signed() => random.i64(-3..=4),
                    _ => random.i64(0..=7),
                };
                Tensor::vector((0..count).map(number).collect())
            }
        };
        numbers.convert(part)?.reinterpret(shape.clone())
    }
}
