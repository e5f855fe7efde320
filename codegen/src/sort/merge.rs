//! Merge sort, for any comparator. It asks what the evaluator asks, so the two agree even on one that is no order.

use luffer_hlo::Computation;

use super::*;

impl Row<'_> {
    pub(super) fn goes_first(&self, comparator: &Computation, first: Value, second: Value) -> Result<Value> {
        let pairs = self.elements(first).into_iter().zip(self.elements(second));
        let arguments: Vec<Value> = pairs.flat_map(<[Value; 2]>::from).collect();
        Ok(scalar::apply_region(self.b, comparator, &arguments)?[0])
    }

    pub(super) fn merge_sort(&self) -> Value {
        let b = self.b;
        let length = self.sorting.length();
        let [items, spare] = self.item_lists();
        let levels = length.next_power_of_two().ilog2();
        let length = b.index(length);
        b.repeat(self.up_to(length), |place| self.store_word(at(items, place, ITEM_BYTES), place));
        b.fold(self.up_to(b.index(levels)), &[items, spare], |level, lists| {
            let run = b.shl(b.index(1), level);
            let merge_pair = |start: &[Value]| {
                let middle = b.min(b.add(start[0], run), length);
                let end = b.min(b.add(middle, run), length);
                self.merge(lists[0], lists[1], [start[0], middle, end]);
                vec![end]
            };
            b.while_loop(&[b.index(0)], |start| b.compare(Condition::Lt, start[0], length), merge_pair);
            vec![lists[1], lists[0]]
        })[0]
    }

    /// A run that is used up goes on offering an item, which is not taken: that saves the branches.
    fn merge(&self, from: Value, to: Value, [start, middle, end]: [Value; 3]) {
        let Op::Sort { comparator, .. } = &self.sorting.op else { unreachable!("a top-k has a key") };
        let b = self.b;
        let last = self.b.sub(end, self.b.index(1));
        b.fold((start, end, 1), &[start, middle], |place, heads| {
            let (left, right) = (heads[0], heads[1]);
            let [of_left, of_right] = [left, right].map(|head| self.position(from, b.min(head, last)));
            let is_less = self.goes_first(comparator, of_right, of_left).expect("the comparator has been tried");
            let overtakes =
                b.or(b.compare(Condition::Le, middle, left), b.and(b.compare(Condition::Lt, right, end), is_less));
            self.store_word(at(to, place, ITEM_BYTES), b.select(overtakes, of_right, of_left));
            let step = b.select(overtakes, b.index(1), b.index(0));
            vec![b.sub(b.add(left, b.index(1)), step), b.add(right, step)]
        });
    }
}
