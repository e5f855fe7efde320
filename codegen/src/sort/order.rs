//! Recognises the comparators that compare keys, and turns those keys into words.
//!
//! A key is any function of one element that the comparator computes alike for both. So JAX's canonical zeros and NaNs,
//! total order and sorting by magnitude need no rule of their own.

use luffer_hlo::{BinaryOp, Computation, Direction, ElementType, Op};
use rustc_hash::FxHashMap;

use super::Sorting;
use crate::kernel::{Builder, Condition, Lane, Unary, Value};
use crate::scalar;

/// A lexicographic order.
pub struct Order<'a> {
    /// What computes the keys. Without it, the one key is the operand, and floats are in total order.
    comparator: Option<&'a Computation>,
    pub keys: Vec<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// Its number among the comparator's values.
    value: usize,
    pub element: ElementType,
    pub descending: bool,
}

impl<'a> Order<'a> {
    pub fn of(sorting: &'a Sorting) -> Option<Self> {
        let Op::Sort { comparator, .. } = &sorting.op else {
            let key = Key { value: 0, element: sorting.operands[0].element, descending: true };
            return Some(Self { comparator: None, keys: vec![key] });
        };
        Some(Self { comparator: Some(comparator), keys: Matcher::new(comparator).keys()? })
    }

    pub fn word_count(&self) -> usize {
        self.keys.iter().map(|key| key.element.bytes().div_ceil(4)).sum()
    }

    /// Whether floats are compared as numbers, which is an order only where none is NaN.
    pub fn has_float_keys(&self) -> bool {
        self.comparator.is_some() && self.keys.iter().any(|key| key.element.is_float())
    }

    fn values(&self, mut b: &Builder, elements: &[Value]) -> Vec<Value> {
        let Some(comparator) = self.comparator else { return elements.to_vec() };
        let arguments: Vec<Value> = elements.iter().flat_map(|&element| [element; 2]).collect();
        let values = scalar::interpret_all(&mut b, comparator, &arguments).expect("the comparator has been tried");
        self.keys.iter().map(|key| b.widen_like(values[key.value], elements[0])).collect()
    }

    pub fn has_nan(&self, b: &Builder, elements: &[Value]) -> Value {
        let floats = self.values(b, elements).into_iter().filter(|&value| b.ty(value).lane.is_float());
        floats.fold(b.boolean(false), |seen, value| b.or(seen, b.compare(Condition::Ne, value, value)))
    }

    /// Signed `I32`s, most significant first, which ascend as the elements should.
    pub fn words(&self, b: &Builder, elements: &[Value]) -> Vec<Value> {
        let mut words = Vec::new();
        for (key, value) in self.keys.iter().zip(self.values(b, elements)) {
            let ascending = self.signed(b, key.element, value);
            let whole = if key.descending { b.unary(Unary::Not, ascending) } else { ascending };
            if b.ty(whole).lane == Lane::I64 {
                let [high, low] =
                    [b.shr_logical(whole, b.index(32)), whole].map(|half| b.convert(half, Lane::I32, true));
                words.extend([high, b.xor(low, b.integer(low, i32::MIN.into()))]);
            } else {
                words.push(whole);
            }
        }
        words
    }

    /// A signed integer that compares as `value` does.
    fn signed(&self, b: &Builder, element: ElementType, value: Value) -> Value {
        let top = element.bits() as i64 - 1;
        match element {
            ElementType::Bool => scalar::convert(b, value, element, ElementType::I32),
            ElementType::U32 | ElementType::U64 => b.xor(value, b.integer(value, 1 << top)),
            ElementType::F32 | ElementType::F64 => {
                // As numbers the two zeros are equal, and adding +0 makes them one.
                let value = if self.comparator.is_some() { b.add(value, b.float(value, 0.0)) } else { value };
                let bits = b.bitcast(value, if element == ElementType::F32 { Lane::I32 } else { Lane::I64 });
                b.xor(bits, b.shr_logical(b.shr_arithmetic(bits, b.integer(bits, top)), b.integer(bits, 1)))
            }
            _ => value,
        }
    }
}

type HloValue = luffer_hlo::Value;

const FIRST: u8 = 1;
const SECOND: u8 = 2;

struct Matcher<'a> {
    comparator: &'a Computation,
    /// For each value, a number that it shares with those computed the same way, from either element.
    formulas: Vec<usize>,
    /// For each value, the elements that it depends on.
    sides: Vec<u8>,
}

/// A comparison of one formula on the two elements, as if the first were on the left.
struct Comparison {
    left: HloValue,
    direction: Direction,
}

impl<'a> Matcher<'a> {
    fn new(comparator: &'a Computation) -> Self {
        let parameter = |value: HloValue| (value.index() / 2, [FIRST, SECOND][value.index() % 2]);
        let (mut formulas, mut sides): (Vec<usize>, Vec<u8>) = comparator.parameters().map(parameter).unzip();
        let mut known = FxHashMap::default();
        for instruction in comparator.instructions() {
            let operands: Vec<usize> = instruction.operands.iter().map(|operand| formulas[operand.index()]).collect();
            let side = instruction.operands.iter().fold(0, |side, operand| side | sides[operand.index()]);
            let first = *known.entry((&instruction.op, operands)).or_insert(formulas.len());
            formulas.extend(first..first + instruction.results.len());
            sides.resize(formulas.len(), side);
        }
        Self { comparator, formulas, sides }
    }

    /// Follows `a < b || a == b && rest`, or the same as a selection, to its last comparison.
    fn keys(&self) -> Option<Vec<Key>> {
        let mut keys = Vec::new();
        let mut rest = self.comparator.results()[0];
        loop {
            if let Some(last) = self.strict(rest) {
                keys.push(last);
                return Some(keys);
            }
            let key;
            (key, rest) = self.first_of_disjunction(rest).or_else(|| self.first_of_selection(rest))?;
            keys.push(key);
        }
    }

    fn first_of_disjunction(&self, value: HloValue) -> Option<(Key, HloValue)> {
        self.either_way(BinaryOp::Or, value)?.into_iter().find_map(|[decided, tied]| {
            let key = self.strict(decided)?;
            let mut terms = self.either_way(BinaryOp::And, tied)?.into_iter();
            terms.find_map(|[equal, rest]| self.relates(equal, Direction::Eq, key).then_some((key, rest)))
        })
    }

    fn first_of_selection(&self, value: HloValue) -> Option<(Key, HloValue)> {
        let instruction = self.comparator.definition(value).filter(|instruction| instruction.op == Op::Select)?;
        let [condition, on_true, on_false] = instruction.operands[..].try_into().ok()?;
        [(Direction::Ne, on_true, on_false), (Direction::Eq, on_false, on_true)].into_iter().find_map(
            |(direction, decided, rest)| {
                self.strict(decided).filter(|&key| self.relates(condition, direction, key)).map(|key| (key, rest))
            },
        )
    }

    /// The operands of `op` in both orders, if that is how the value is made.
    fn either_way(&self, op: BinaryOp, value: HloValue) -> Option<[[HloValue; 2]; 2]> {
        let operands = &self.comparator.definition(value).filter(|it| it.op == Op::Binary(op))?.operands;
        Some([[operands[0], operands[1]], [operands[1], operands[0]]])
    }

    fn comparison(&self, value: HloValue) -> Option<Comparison> {
        let instruction = self.comparator.definition(value)?;
        let (&Op::Compare { direction, total_order: false }, &[a, b]) = (&instruction.op, &instruction.operands[..])
        else {
            return None;
        };
        match (self.sides[a.index()], self.sides[b.index()], direction) {
            _ if self.formulas[a.index()] != self.formulas[b.index()] => None,
            (FIRST, SECOND, _) | (SECOND, FIRST, Direction::Eq | Direction::Ne) => {
                Some(Comparison { left: a, direction })
            }
            (SECOND, FIRST, Direction::Lt) => Some(Comparison { left: b, direction: Direction::Gt }),
            (SECOND, FIRST, Direction::Gt) => Some(Comparison { left: b, direction: Direction::Lt }),
            _ => None,
        }
    }

    fn strict(&self, value: HloValue) -> Option<Key> {
        let Comparison { left, direction } = self.comparison(value)?;
        let element = self.comparator.shape(left).element;
        let descending = direction == Direction::Gt;
        (descending || direction == Direction::Lt).then_some(Key { value: left.index(), element, descending })
    }

    fn relates(&self, value: HloValue, direction: Direction, key: Key) -> bool {
        let is_key = |value: HloValue| self.formulas[value.index()] == self.formulas[key.value];
        self.comparison(value).is_some_and(|found| found.direction == direction && is_key(found.left))
    }
}
