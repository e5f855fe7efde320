//! Finding the first `k` of a long row in linear time.
//!
//! The row is dealt into at least `2k` groups. If `k` groups each have an element at or below some bound, then so are
//! all of the first `k`. For the least such bound, usually little more than `k` elements are, and only they are sorted.

use super::*;
use crate::kernel::Unary;

impl Row<'_> {
    /// Gives items of which the wanted ones are right, unless those are too many for this to pay.
    pub(super) fn select(&self, order: &Order) -> Option<Value> {
        let b = self.b;
        let wanted = self.most_wanted();
        let groups = (2 * wanted).next_multiple_of(b.lanes);
        if self.sorting.length() < (3 * groups).max(4 * b.lanes + 1) {
            return None;
        }
        let leading = |position, active| order.words(b, &self.vectors(position, active))[0];
        let minima = self.group_minima(groups, |position| leading(position, Active::All));
        let count = self.collect(self.nth_least(minima, groups, wanted), leading);

        let candidate = |number| self.read(at(self.candidates(), number, 4));
        b.repeat(self.up_to(count), |number| {
            self.store_words(number, order.words(b, &self.elements(candidate(number))))
        });
        let items = self.sort_words(order.word_count(), count);
        b.repeat(self.up_to(b.index(wanted)), |place| {
            self.store_word(at(items, place, ITEM_BYTES), candidate(self.position(items, place)));
        });
        Some(items)
    }

    /// Elements past the last whole round of the groups are left out, which only loosens the bound.
    fn group_minima(&self, groups: usize, word: impl Fn(Value) -> Value) -> Value {
        let b = self.b;
        let minima = self.item_lists()[0];
        let ty = Lane::I32.vector();
        let each_group = (b.index(0), b.index(groups), b.lanes);
        b.repeat(each_group, |group| b.store(at(minima, group, 4), b.constant(ty, i32::MAX as u64)));
        b.repeat((b.index(0), b.index(self.sorting.length() / groups * groups), groups), |round| {
            b.repeat(each_group, |group| {
                let least = at(minima, group, 4);
                b.store(least, b.min(word(b.add(round, group)), b.load_in_order(ty, least)));
            });
        });
        minima
    }

    /// The greatest bound that fewer than `n` of the words are below, found a bit at a time.
    fn nth_least(&self, words: Value, count: usize, n: usize) -> Value {
        let b = self.b;
        let [zero, one, top] = [0, 1, 1 << 31].map(|bits| b.constant(Lane::I32.scalar(), bits));
        b.fold(self.up_to(b.index(32)), &[top, top], |_, state| {
            let (bound, step) = (state[0], state[1]);
            let raised = b.add(bound, step);
            let below = b.fold((b.index(0), b.index(count), b.lanes), &[b.splat(zero)], |place, below| {
                let is_below =
                    b.compare(Condition::Lt, b.load_in_order(Lane::I32.vector(), at(words, place, 4)), raised);
                vec![b.add(below[0], b.select(is_below, one, zero))]
            });
            let is_few = b.compare(Condition::Lt, b.horizontal(Binary::Add, below[0]), b.integer(zero, n as i64));
            vec![b.select(is_few, raised, bound), b.shr_logical(step, one)]
        })[0]
    }

    /// Lists the positions whose word is at most `bound` as the candidates, in order, and gives their count.
    fn collect(&self, bound: Value, word: impl Fn(Value, Active) -> Value) -> Value {
        let b = self.b;
        let lanes = self.b.lane_numbers();
        let zero = b.integer(bound, 0);
        let top = b.integer(bound, 1 << 31);
        let bound = b.splat(bound);
        let lane_bits = b.shr_logical(top, lanes);
        self.fold_vectors(b.index(0), |position, active, count| {
            let mut passes = b.compare(Condition::Le, word(position, active), bound);
            if let Active::First(rest) = active {
                passes = b.and(passes, b.compare(Condition::Lt, lanes, b.integer(lanes, rest.into())));
            }
            let append_first = |state: &[Value]| {
                let (count, set) = (state[0], state[1]);
                let lane = b.unary(Unary::LeadingZeros, set);
                self.store_word(at(self.candidates(), count, 4), b.add(position, b.convert(lane, Lane::I64, false)));
                vec![b.add(count, b.index(1)), b.xor(set, b.shr_logical(top, lane))]
            };
            let append_all = || {
                let set = b.horizontal(Binary::Or, b.select(passes, lane_bits, zero));
                vec![b.while_loop(&[count, set], |state| b.compare(Condition::Ne, state[1], zero), append_first)[0]]
            };
            b.branch(b.horizontal(Binary::Or, passes), append_all, || vec![count])[0]
        })
    }
}
