//! Sorting short rows without branches: an element's place is the number of elements that go before it.

use super::*;

/// Up to this length, comparing every pair takes less time than the radix sort.
pub fn longest(lanes: usize) -> usize {
    10 * lanes
}

impl Row<'_> {
    pub(super) fn rank_sort(&self, words: usize, count: Value) -> Value {
        let b = self.b;
        let [items, ranks] = self.item_lists();
        let [zero, one] = [0, 1].map(|bit| b.constant(Lane::I32.vector(), bit));
        let key = |ty, place| -> Vec<Value> {
            (0..words).map(|word| b.load_in_order(ty, at(self.words(word), place, 4))).collect()
        };
        b.repeat((b.index(0), count, b.lanes), |first| {
            let own = key(Lane::I32.vector(), first);
            // `wins_ties` says, for each lane, whether the other element comes earlier in the row.
            let count_over = |(start, end), rank, wins_ties: &dyn Fn(Value) -> Value| {
                b.fold((start, end, 1), &[rank], |other, rank| {
                    let pairs = key(Lane::I32.scalar(), other).into_iter().zip(&own).rev();
                    let is_before = pairs.fold(wins_ties(other), |rest, (theirs, &own)| {
                        let compare = |condition| b.compare(condition, theirs, own);
                        b.select(rest, compare(Condition::Le), compare(Condition::Lt))
                    });
                    vec![b.add(rank[0], b.select(is_before, one, zero))]
                })[0]
            };
            let end = b.min(b.add(first, b.index(b.lanes)), count);
            let in_lower_lane =
                |other| b.compare(Condition::Lt, b.convert(b.sub(other, first), Lane::I32, true), b.lane_numbers());
            let rank = count_over((b.index(0), first), zero, &|_| b.boolean(true));
            let rank = count_over((first, end), rank, &in_lower_lane);
            b.store(at(ranks, first, 4), count_over((end, count), rank, &|_| b.boolean(false)));
        });
        b.repeat(self.up_to(count), |position| {
            self.store_word(at(items, self.read(at(ranks, position, 4)), ITEM_BYTES), position);
        });
        items
    }
}
