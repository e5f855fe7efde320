//! Generated code for `Sort` and `TopK`.
//!
//! Each row first gets a list of *items*, which are its positions in sorted order, and then every operand is read
//! through that list. So only the keys decide how much work a sort is, however many operands it carries.
//!
//! | Comparator | Method |
//! |---|---|
//! | Compares keys ([`order`]), and a short prefix is wanted | Those that may belong to it are picked out first ([`select`]) |
//! | Compares keys, of a short row | Each element counts those before it ([`rank`]) |
//! | Compares keys | Radix sort ([`radix`]) |
//! | Any other | Merge sort ([`merge`]) |

mod merge;
mod order;
mod radix;
mod rank;
mod select;
#[cfg(test)]
mod tests;

use luffer_hlo::{Op, Result, Shape, unsupported};

use self::order::Order;
use crate::kernel::{Access, Active, Binary, Builder, Condition, Lane, Value};
use crate::scalar;

/// An item has a position in its low word. The radix sort keeps a key word above it.
const ITEM_BYTES: u8 = 8;
/// Rows go to another task for each this many elements.
const TASK_ELEMENTS: usize = 4096;
const MAX_TASKS: usize = 64;
/// Past this much scratch memory in all, there are only a few tasks.
const SCRATCH_BYTES: usize = 16 << 20;

/// A `Sort` or `TopK` of dense rows. Its buffers are the operands, the results, and scratch memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sorting {
    pub op: Op,
    /// The shape of each operand and result, as a matrix.
    pub operands: Vec<Shape>,
    pub results: Vec<Shape>,
    /// For each result, how much of each row is ever read. The rest is not written.
    pub wanted: Vec<usize>,
}

impl Sorting {
    fn rows(&self) -> usize {
        self.operands[0].dims[0]
    }

    fn length(&self) -> usize {
        self.operands[0].dims[1]
    }

    /// The size of a scratch array of 32-bit words, one for each element of a row. A vector may reach past the last.
    fn array_bytes(&self) -> usize {
        4 * self.length().next_multiple_of(16)
    }

    /// Two lists of items, the candidates for a prefix, and each word of the keys.
    fn task_bytes(&self) -> usize {
        (5 + Order::of(self).map_or(0, |order| order.word_count())) * self.array_bytes()
    }

    pub fn tasks(&self) -> usize {
        let affordable = (SCRATCH_BYTES / self.task_bytes().max(1)).clamp(4, MAX_TASKS);
        1 << (self.operands[0].count() / TASK_ELEMENTS).min(self.rows()).clamp(1, affordable).ilog2()
    }

    pub fn scratch_bytes(&self) -> usize {
        self.tasks() * self.task_bytes()
    }

    /// Sorts the rows of one task.
    pub fn emit(&self, b: &Builder, buffers: &[Value], task: Value) -> Result<()> {
        if i32::try_from(self.length()).is_err() {
            return Err(unsupported!("sorting rows of {} elements, where the limit is {}", self.length(), i32::MAX));
        }
        let (operands, rest) = buffers.split_at(self.operands.len());
        let scratch = b.add(rest[self.results.len()], b.mul(task, b.index(self.task_bytes())));
        let first_row = |task| b.shr_logical(b.mul(task, b.index(self.rows())), b.index(self.tasks().ilog2()));
        let mut outcome = Ok(());
        b.repeat((first_row(task), first_row(b.add(task, b.index(1))), 1), |number| {
            let start = |(&buffer, shape): (&Value, &Shape)| {
                b.add(buffer, b.mul(number, b.index(shape.dims[1] * shape.element.bytes())))
            };
            let row =
                Row { b, sorting: self, operands: operands.iter().zip(&self.operands).map(start).collect(), scratch };
            let results: Vec<Value> = rest.iter().zip(&self.results).map(start).collect();
            outcome = row.sorted().map(|items| row.write(items, &results));
        });
        outcome
    }
}

/// One row while it is sorted. Positions and counts are `I64`s.
struct Row<'a> {
    b: &'a Builder,
    sorting: &'a Sorting,
    operands: Vec<Value>,
    scratch: Value,
}

fn at(base: Value, index: Value, scale: u8) -> Access {
    Access { index: Some((index, scale)), ..Access::at(base, 0) }
}

impl Row<'_> {
    /// Gives the items.
    fn sorted(&self) -> Result<Value> {
        let b = self.b;
        let order = Order::of(self.sorting);
        // Everything that can fail is the comparator's, so it is tried once here, where nothing uses its result.
        if let Op::Sort { comparator, .. } = &self.sorting.op {
            self.goes_first(comparator, b.index(0), b.index(0))?;
        }
        let Some(order) = order else { return Ok(self.merge_sort()) };
        let mut has_nan = b.boolean(false);
        if order.has_float_keys() {
            let check = |position, active, seen| b.or(seen, order.has_nan(b, &self.vectors(position, active)));
            has_nan = b.horizontal(Binary::Or, self.fold_vectors(b.splat(has_nan), check));
        }
        Ok(b.branch(has_nan, || vec![self.merge_sort()], || vec![self.sort_by_keys(&order)])[0])
    }

    fn sort_by_keys(&self, order: &Order) -> Value {
        let b = self.b;
        if let Some(items) = self.select(order) {
            return items;
        }
        self.fold_vectors(b.index(0), |position, active, nothing| {
            self.store_words(position, order.words(b, &self.vectors(position, active)));
            nothing
        });
        self.sort_words(order.word_count(), b.index(self.sorting.length()))
    }

    /// Sorts the first `count` keys in the scratch arrays.
    fn sort_words(&self, words: usize, count: Value) -> Value {
        let b = self.b;
        let limit = rank::longest(self.b.lanes);
        let is_short = if self.sorting.length() <= limit {
            b.boolean(true)
        } else {
            b.compare(Condition::Le, count, b.index(limit))
        };
        b.branch(is_short, || vec![self.rank_sort(words, count)], || vec![self.radix_sort(words, count)])[0]
    }

    fn write(&self, items: Value, results: &[Value]) {
        let b = self.b;
        let Sorting { results: shapes, wanted, .. } = self.sorting;
        b.repeat(self.up_to(b.index(self.most_wanted())), |place| {
            let position = self.position(items, place);
            // The second result of a `TopK` is the positions themselves.
            let values = self.elements(position).into_iter().chain([b.convert(position, Lane::I32, true)]);
            for (((&result, shape), value), _) in
                results.iter().zip(shapes).zip(values).zip(wanted).filter(|(_, n)| **n > 0)
            {
                scalar::store(b, shape.element, at(result, place, shape.element.bytes() as u8), value);
            }
        });
    }

    fn most_wanted(&self) -> usize {
        self.sorting.wanted.iter().copied().max().unwrap_or(0)
    }

    fn array(&self, number: usize) -> Value {
        self.b.add(self.scratch, self.b.index(number * self.sorting.array_bytes()))
    }

    fn item_lists(&self) -> [Value; 2] {
        [self.array(0), self.array(2)]
    }

    fn candidates(&self) -> Value {
        self.array(4)
    }

    /// The array of each key's most significant word, if `number` is zero. Those of its other words follow.
    fn words(&self, number: usize) -> Value {
        self.array(5 + number)
    }

    fn store_words(&self, place: Value, words: Vec<Value>) {
        words.into_iter().enumerate().for_each(|(number, word)| self.b.store(at(self.words(number), place, 4), word));
    }

    /// Reads an unsigned word of scratch memory.
    fn read(&self, access: Access) -> Value {
        self.b.convert(self.b.load_in_order(Lane::I32.scalar(), access), Lane::I64, false)
    }

    fn store_word(&self, access: Access, value: Value) {
        self.b.store(access, self.b.convert(value, Lane::I32, false));
    }

    fn position(&self, items: Value, place: Value) -> Value {
        self.read(at(items, place, ITEM_BYTES))
    }

    /// Each operand's element at a position.
    fn elements(&self, position: Value) -> Vec<Value> {
        self.load(position, false, Active::All)
    }

    fn vectors(&self, position: Value, active: Active) -> Vec<Value> {
        self.load(position, true, active)
    }

    fn load(&self, position: Value, vector: bool, active: Active) -> Vec<Value> {
        let load = |(&operand, shape): (&Value, &Shape)| {
            let access = Access { active, ..at(operand, position, shape.element.bytes() as u8) };
            scalar::load_in_order(self.b, shape.element, vector, access)
        };
        self.operands.iter().zip(&self.sorting.operands).map(load).collect()
    }

    /// Visits the row a vector at a time. `step` takes the position, the lanes that lie in the row, and the state.
    fn fold_vectors(&self, initial: Value, step: impl Fn(Value, Active, Value) -> Value) -> Value {
        let b = self.b;
        let rest = self.sorting.length() % self.b.lanes;
        let whole = b.index(self.sorting.length() - rest);
        let state = b.fold((b.index(0), whole, b.lanes), &[initial], |position, state| {
            vec![step(position, Active::All, state[0])]
        });
        if rest == 0 { state[0] } else { step(whole, Active::First(rest as u8), state[0]) }
    }

    fn up_to(&self, end: Value) -> (Value, Value, usize) {
        (self.b.index(0), end, 1)
    }
}
