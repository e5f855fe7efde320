//! Which comparators are recognised. What the generated code computes is tested end to end, in `tests/it/sort.rs`.

use luffer_hlo::ElementType::{self, *};
use luffer_hlo::passes;

use super::*;
use crate::rewrite;

/// The keys, after every rewrite, of a comparator on `%a` and `%b` (f32), and `%i` and `%j` (i64).
fn keys(body: &str) -> Option<Vec<(ElementType, bool)>> {
    let text = format!(
        "hlo 1 @first(%a: f32[], %b: f32[], %i: i64[], %j: i64[]) {{ {body} return %r }}
        @main(%x: f32[9], %y: i64[9]) {{ %p, %q = sort(%x, %y) dimension=0 comparator=@first return %p, %q }}"
    );
    let computation = rewrite::expand(passes::optimize(&luffer_hlo::text::parse(&text).unwrap()).unwrap()).unwrap();
    let op = computation.instructions()[0].op.clone();
    let sorting = Sorting { op, operands: Vec::new(), results: Vec::new(), wanted: Vec::new() };
    Some(Order::of(&sorting)?.keys.iter().map(|key| (key.element, key.descending)).collect())
}

#[test]
fn comparisons_of_keys_are_recognised() {
    assert_eq!(keys("%r = compare(%a, %b) direction=lt"), Some(vec![(F32, false)]));
    assert_eq!(keys("%r = compare(%j, %i) direction=lt"), Some(vec![(I64, true)]));
    let by_magnitude = "%c = abs(%a) %d = abs(%b) %r = compare(%c, %d) direction=gt total_order=true";
    assert_eq!(keys(by_magnitude), Some(vec![(I32, true)]));
    let parts =
        "%less = compare(%a, %b) direction=lt total_order=true %same = compare(%a, %b) direction=eq total_order=true
        %rest = compare(%i, %j) direction=gt";
    for last in ["%tie = and(%same, %rest) %r = or(%less, %tie)", "%r = select(%same, %rest, %less)"] {
        assert_eq!(keys(&format!("{parts} {last}")), Some(vec![(I32, false), (I64, true)]));
    }
}

#[test]
fn other_comparators_are_not() {
    for body in [
        "%r = compare(%i, %j) direction=le",
        "%c = abs(%a) %r = compare(%c, %b) direction=lt",
        "%c = add(%a, %b) %d = add(%b, %a) %r = compare(%c, %d) direction=lt",
        "%less = compare(%a, %b) direction=lt %rest = compare(%i, %j) direction=lt %r = or(%less, %rest)",
        "%less = compare(%a, %b) direction=lt %same = compare(%i, %j) direction=eq %r = select(%same, %same, %less)",
    ] {
        assert_eq!(keys(body), None, "{body}");
    }
}
