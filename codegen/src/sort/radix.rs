//! Radix sort, from the least significant digit of the least significant word.

use super::*;

/// From this length, three passes with large tables beat four with small ones.
const LONG: usize = 4096;

impl Row<'_> {
    pub(super) fn radix_sort(&self, words: usize, count: Value) -> Value {
        let b = self.b;
        let bits = if b.as_integer(count).is_some_and(|count| count as usize >= LONG) { 11 } else { 8 };
        let radix = Radix { row: self, count, bits, tables: b.allocate(32usize.div_ceil(bits) * (4 << bits)) };
        let lists = self.item_lists();
        if words > 1 {
            b.repeat(self.up_to(count), |place| self.store_word(at(lists[0], place, ITEM_BYTES), place));
        }
        b.fold(self.up_to(b.index(words)), &lists, |done, lists| {
            let keys = b.sub(self.words(words - 1), b.mul(done, b.index(self.sorting.array_bytes())));
            radix.count_digits(lists[0], keys, |place| if words > 1 { self.position(lists[0], place) } else { place });
            b.fold(self.up_to(b.index(radix.passes())), lists, |pass, lists| radix.distribute(pass, lists[0], lists[1]))
        })[0]
    }
}

struct Radix<'a> {
    row: &'a Row<'a>,
    count: Value,
    /// In a digit.
    bits: usize,
    /// For each pass, a word for each digit.
    tables: Value,
}

impl Radix<'_> {
    fn passes(&self) -> usize {
        32usize.div_ceil(self.bits)
    }

    fn table(&self, pass: Value) -> Value {
        let b = self.row.b;
        b.add(self.tables, b.mul(pass, b.index(4 << self.bits)))
    }

    /// The table's entry for an item's digit.
    fn entry(&self, pass: Value, item: Value) -> Access {
        let b = self.row.b;
        let shift = b.add(b.mul(pass, b.index(self.bits)), b.index(32));
        at(self.table(pass), b.and(b.shr_logical(item, shift), b.index((1 << self.bits) - 1)), 4)
    }

    /// Adds one to an entry, and gives what it was.
    fn increment(&self, entry: Access) -> Value {
        let b = self.row.b;
        let old = self.row.read(entry);
        self.row.store_word(entry, b.add(old, b.index(1)));
        old
    }

    /// Puts a word of each key into its item, and counts the digits for all the passes over that word.
    fn count_digits(&self, items: Value, keys: Value, position_at: impl Fn(Value) -> Value) {
        let row = self.row;
        let b = self.row.b;
        let zeros = b.constant(Lane::I32.vector(), 0);
        b.repeat((b.index(0), b.index(self.passes() << self.bits), b.lanes), |entry| {
            b.store(at(self.tables, entry, 4), zeros)
        });
        b.repeat(row.up_to(self.count), |place| {
            let position = position_at(place);
            let unsigned = b.xor(row.read(at(keys, position, 4)), b.index(1u32 << 31));
            let item = b.or(b.shl(unsigned, b.index(32)), position);
            b.store(at(items, place, ITEM_BYTES), item);
            (0..self.passes()).for_each(|pass| _ = self.increment(self.entry(b.index(pass), item)));
        });
    }

    /// Orders the items by one digit, unless all have the same. Gives the list that now has them, and the other.
    fn distribute(&self, pass: Value, from: Value, to: Value) -> Vec<Value> {
        let row = self.row;
        let b = self.row.b;
        let item = |place| b.load_in_order(Lane::I64.scalar(), at(from, place, ITEM_BYTES));
        let differ = b.compare(Condition::Ne, row.read(self.entry(pass, item(b.index(0)))), self.count);
        let distribute = || {
            b.fold(row.up_to(b.index(1 << self.bits)), &[b.index(0)], |digit, start| {
                let entry = at(self.table(pass), digit, 4);
                let size = row.read(entry);
                row.store_word(entry, start[0]);
                vec![b.add(start[0], size)]
            });
            b.repeat(row.up_to(self.count), |place| {
                let item = item(place);
                b.store(at(to, self.increment(self.entry(pass, item)), ITEM_BYTES), item);
            });
            vec![to, from]
        };
        b.branch(differ, distribute, || vec![from, to])
    }
}
