//! Strings, which only the host works on.

use std::sync::Arc;

use luffer_hlo::{Dims, ElementType, Result, Shape, Tensor, ensure, invalid, row_major_strides, unsupported};
use regex_lite::Regex;

use super::{MICROSOFT, cast, evaluated, host_op};
use crate::helpers::*;
use crate::kind::{KindRule, check_text_size};
use crate::{Call, GraphBuilder, Kind, Node, OpDefinition, TensorId};

/// The most strings that an op may make out of fewer.
const MAX_STRINGS: usize = 1 << 26;

pub const TEXT: KindRule = |_, _, output| if output == 0 { Kind::TEXT } else { Kind::NUMBERS };
pub const NUMBERS: KindRule = |_, _, _| Kind::NUMBERS;
/// The rule for a tensor whose elements come from the inputs.
pub const MOVED: KindRule =
    |_, inputs, _| Kind { is_text: inputs.iter().any(|kind| kind.is_text), is_container: false };

pub fn ops() -> Vec<OpDefinition> {
    let mut tokenizer = host_op("Tokenizer", TEXT, tokenize);
    tokenizer.domain = MICROSOFT.into();
    vec![
        host_op("StringConcat", TEXT, concatenate),
        host_op("StringSplit", TEXT, split_each),
        host_op("StringNormalizer", TEXT, normalize),
        host_op("RegexFullMatch", NUMBERS, full_match),
        tokenizer,
    ]
}

/// Lets an op take strings, if it only moves or compares elements.
pub fn extended(op: OpDefinition) -> OpDefinition {
    match &*op.name {
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose" | "Concat" | "Split" | "Slice" | "Expand"
        | "Tile" | "Pad" | "ReverseSequence" | "Gather" | "GatherElements" | "GatherND" | "Where" | "Compress" => {
            op.interning(MOVED)
        }
        "Unique" => {
            op.interning(|node, inputs, output| if output == 0 { MOVED(node, inputs, 0) } else { Kind::NUMBERS })
        }
        "Equal" | "Shape" | "Size" => op.interning(NUMBERS),
        _ => op,
    }
}

pub fn vector(strings: &[String]) -> Result<Tensor> {
    Tensor::from_strings(&[strings.len()], strings)
}

/// A cast to strings or from them is an op of the host.
pub fn cast(builder: &mut GraphBuilder, mut node: Node, outputs: &[&str]) -> Result<Vec<TensorId>> {
    let kinds = builder.input_kinds(&node);
    let gives_text = kinds.get(1).map_or(cast::target(&node.attrs()) == Ok(ElementType::String), |like| like.is_text);
    if gives_text || kinds.first().is_some_and(|kind| kind.is_text) {
        let mut op = host_op("Cast", if gives_text { TEXT } else { NUMBERS }, |call| {
            let narrowing = cast::Narrowing::of(&call.attrs)?;
            let to = call.optional(1).map_or_else(|| cast::target(&call.attrs), |like| Ok(like.element()))?;
            if to.is_integer() || to.bits() != 8 {
                return Ok(vec![convert(call.input(0)?, to)?]);
            }
            let numbers = convert(call.input(0)?, ElementType::F64)?;
            Ok(vec![evaluated(&[numbers], |b, x| narrowing.convert(b, x[0], to))?])
        });
        op.name = node.op.name.clone();
        node.op = Arc::new(op);
    }
    builder.add_for_outputs(node, outputs)
}

/// As [`Tensor::convert`], to and from strings too.
pub fn convert(x: &Tensor, to: ElementType) -> Result<Tensor> {
    let from = x.element();
    if to == ElementType::String && !from.is_host() {
        let spelled: Vec<_> = match from {
            ElementType::U64 => x.view::<u64>().iter().map(u64::to_string).collect(),
            _ if from.is_float() => x.to_f64s().into_iter().map(spell).collect(),
            _ => x.to_i64s().iter().map(i64::to_string).collect(),
        };
        return Tensor::from_strings(x.dims(), spelled);
    }
    let Some(strings) = x.strings().ok().filter(|_| to != from) else { return x.convert(to) };
    let real = |text: &String| text.trim().parse::<f64>().map_err(|_| invalid!("expected a number, found {text:?}"));
    // Only as integers do the widest keep every digit.
    let whole =
        |text: &String| text.trim().parse::<i128>().or_else(|_| real(text).map(|x| x as i128)).map(|x| x as i64);
    match to.is_integer() {
        true => Tensor::from_vec(x.dims(), strings.iter().map(whole).collect::<Result<_>>()?)?.convert(to),
        false => Tensor::from_vec(x.dims(), strings.iter().map(real).collect::<Result<_>>()?)?.convert(to),
    }
}

/// C's `%.8g`, which ONNX Runtime uses.
fn spell(x: f64) -> String {
    let scientific = format!("{x:.7e}");
    let Some((digits, Ok(exponent))) = scientific.split_once('e').map(|(digits, rest)| (digits, rest.parse::<i32>()))
    else {
        return if x.is_nan() { "NaN".into() } else { scientific.to_uppercase() };
    };
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    match exponent {
        -4..8 => trimmed(&format!("{x:.*}", (7 - exponent) as usize)),
        _ => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}

fn concatenate(call: &Call) -> Result<Vec<Tensor>> {
    let (first, second) = (call.input(0)?, call.input(1)?);
    let rank = first.dims().len().max(second.dims().len());
    let [left, right] = [first, second]
        .map(|x| Dims::from_iter(std::iter::repeat_n(1, rank - x.dims().len()).chain(x.dims().iter().copied())));
    let fits = left.iter().zip(&right).all(|(left, right)| left == right || *left == 1 || *right == 1);
    ensure!(fits, "cannot broadcast {} with {}", first.shape(), second.shape());
    let dims: Dims = left.iter().zip(&right).map(|(&left, &right)| if left == 1 { right } else { left }).collect();
    let strides = row_major_strides(&dims);
    let source = |own: &Dims, position: usize| {
        (0..rank).fold(0, |at, axis| at * own[axis] + position / strides[axis] % own[axis])
    };
    let first = first.strings()?;
    let second = second.strings()?;
    let count = check_limit("a number of strings", product(&dims), MAX_STRINGS)?;
    let pairs = (0..count).map(|position| (&first[source(&left, position)], &second[source(&right, position)]));
    check_text_size(pairs.clone().map(|(start, end)| start.len() + end.len()))?;
    Ok(vec![Tensor::from_strings(&dims, pairs.map(|(start, end)| format!("{start}{end}")))?])
}

/// A row for each element of `like`, filled up to the longest.
fn padded(like: &Shape, rows: &[Vec<&str>], filler: &str) -> Result<Tensor> {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    check_limit("a number of strings", width.saturating_mul(rows.len()), MAX_STRINGS)?;
    let strings = rows.iter().flat_map(|row| row.iter().copied().chain(std::iter::repeat(filler)).take(width));
    check_text_size(strings.clone().map(str::len))?;
    Tensor::from_strings(&[&like.dims[..], &[width]].concat(), strings)
}

fn split_each(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let delimiter = call.attrs.or("delimiter", "")?;
    let most = call.attrs.get::<usize>("maxsplit")?.map_or(usize::MAX, |splits| splits + 1);
    let rows = x.strings()?.iter().map(|text| match delimiter {
        "" => words(text, most),
        _ => text.splitn(most, delimiter).collect(),
    });
    let rows: Vec<_> = rows.collect();
    Ok(vec![
        padded(x.shape(), &rows, "")?,
        Tensor::from_vec(x.dims(), rows.iter().map(|row| row.len() as i64).collect())?,
    ])
}

/// The last of `most` words is all the rest.
fn words(text: &str, most: usize) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (word, after) =
            rest.split_once(char::is_whitespace).filter(|_| words.len() + 1 < most).unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start();
    }
    words
}

fn normalize(call: &Call) -> Result<Vec<Tensor>> {
    call.attrs.ignore(&["locale"]);
    let x = call.input(0)?;
    ensure!(matches!(x.dims(), [_] | [1, _]), "expected one row of strings, found {}", x.shape());
    type Change = fn(&str) -> String;
    let cases: [(_, Change); 3] = [("NONE", str::to_owned), ("LOWER", str::to_lowercase), ("UPPER", str::to_uppercase)];
    let change = call.attrs.choice("case_change_action", &cases)?;
    let fold = cases[usize::from(!call.attrs.or("is_case_sensitive", false)?)].1;
    let stopwords = call.attrs.or::<&[String]>("stopwords", &[])?.iter().map(|word| fold(word));
    let stopwords: rustc_hash::FxHashSet<_> = stopwords.collect();
    let mut kept: Vec<_> =
        x.strings()?.iter().filter(|text| !stopwords.contains(&fold(text))).map(|text| change(text)).collect();
    kept.resize(kept.len().max(1), String::new());
    Ok(vec![Tensor::from_strings(&spliced(x.dims(), x.dims().len() - 1, &[kept.len()]), kept)?])
}

fn pattern(text: &str) -> Result<Regex> {
    Regex::new(text).map_err(|error| unsupported!("cannot use the pattern {text:?}: {error}"))
}

fn full_match(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let text = call.attrs.or("pattern", "")?;
    // On its own first, since `a)(b` would be valid between the anchors.
    let whole = pattern(text).and_then(|_| pattern(&format!(r"\A(?:{text})\z")))?;
    Ok(vec![Tensor::from_bools(x.dims(), x.strings()?.iter().map(|text| whole.is_match(text)))?])
}

/// Tokens are the matches of `tokenexp`, or what lies between those of the separators. An empty separator, or the
/// expression `.`, gives characters.
fn tokenize(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let attrs = &call.attrs;
    let least = attrs.require::<usize>("mincharnum")?;
    let is_marked = attrs.require("mark")?;
    let (separators, expression) = match attrs.or::<&[String]>("separators", &[])? {
        [] => (&[][..], Some(attrs.require("tokenexp")?).map(|text| if text == "." { "(?s)." } else { text })),
        [only] if only.is_empty() => (&[][..], Some("(?s).")),
        several => (several, None),
    };
    let separators = separators.iter().map(|text| pattern(text)).collect::<Result<Vec<_>>>()?;
    let expression = expression.map(pattern).transpose()?;
    let mut rows = Vec::new();
    for text in x.strings()? {
        let mut tokens =
            expression.as_ref().map_or(vec![&**text], |it| it.find_iter(text).map(|found| found.as_str()).collect());
        for separator in &separators {
            tokens = tokens.into_iter().flat_map(|token| separator.split(token)).collect();
        }
        tokens.retain(|token| token.chars().count() >= least.max(1));
        rows.push(if is_marked { [&["\u{2}"], &tokens[..], &["\u{3}"]].concat() } else { tokens });
    }
    Ok(vec![padded(x.shape(), &rows, attrs.require("pad_value")?)?])
}
