//! Keys, and the round trip through an entry. What processes do to a folder is tested in `tests/it/cache.rs`.

use crate::disk::level::Level as _;
use luffer_codegen::{Argument, Level, Target};
use luffer_hlo::text::parse;
use luffer_hlo::{Builder, ElementType, Op, Region, Shape, Tensor};
use rustc_hash::FxHashMap;

use super::*;

const EVERY_OP: &str = include_str!("../../../hlo/src/text/every_op.hlo");

fn key(computation: &Computation) -> Key {
    Key::new(computation, &Options::new(Target::new(Level::Avx2)))
}

/// Edits the text of a program that has every op, and keeps the edits that leave it a program.
#[test]
fn keys_are_equal_exactly_if_computations_are() {
    let words =
        ["add", "multiply", "subtract", "lt", "gt", "true", "false", "f32", "i32", "@0", "@1", "%0", "%1", "%3"];
    let mut rng = fastrand::Rng::with_seed(3);
    // Without the shapes of results, which most edits would contradict.
    let original: String = EVERY_OP.lines().map(|line| format!("{}\n", line.split(" -> ").next().unwrap())).collect();
    let is_word = |c: char| c.is_alphanumeric() || "_%@".contains(c);
    let pieces: Vec<&str> = original.split_inclusive(|c| !is_word(c)).collect();
    let (mut by_key, mut by_computation) = (FxHashMap::default(), FxHashMap::default());
    for _ in 0..4000 {
        let (at, mut edited) = (rng.usize(..pieces.len()), pieces.clone());
        let word = if pieces[at].starts_with(char::is_numeric) {
            rng.u8(..5).to_string()
        } else {
            words[rng.usize(..words.len())].into()
        };
        let piece = word + pieces[at].trim_start_matches(is_word);
        edited[at] = &piece;
        let Ok(computation) = parse(&edited.concat()) else { continue };
        let id = key(&computation).id;
        assert_eq!(by_key.entry(id.clone()).or_insert_with(|| computation.clone()), &computation);
        assert_eq!(by_computation.entry(computation).or_insert_with(|| id.clone()), &id);
    }
    assert!(by_key.len() > 60, "only {} edits gave a program", by_key.len());
}

fn with_constant(values: Vec<f32>) -> Computation {
    let (b, x) = Builder::new([Shape::new(ElementType::F32, &[64, 200])]).unwrap();
    let weight = b.constant(Tensor::from_vec(&[200, values.len() / 200], values).unwrap()).unwrap();
    let dimensions = luffer_hlo::DotDimensions {
        lhs_contracting: [1][..].into(),
        rhs_contracting: [0][..].into(),
        ..Default::default()
    };
    let (product, squashed) = (b.dot(x[0], weight, dimensions).unwrap(), b.tanh(weight).unwrap());
    b.finish([product, squashed, weight]).unwrap()
}

fn weights() -> Vec<f32> {
    (0..200 * 300).map(|at| at as f32).collect()
}

#[test]
fn keys_cover_options_and_every_bit_of_a_constant() {
    let (computation, options) = (with_constant(weights()), Options::new(Target::new(Level::Avx2)));
    let mut keys = vec![Key::new(&computation, &options).id];
    for other in [
        Options::new(Target::new(Level::Avx512)),
        Options::new(Target::new(Level::Avx2).narrow()),
        Options { weights: vec![0], ..options.clone() },
        Options { donations: vec![(0, 0)], ..options.clone() },
    ] {
        keys.push(Key::new(&computation, &other).id);
    }
    for at in [0, 8000, 8191, 8192, 30_000, 59_999] {
        let mut values = weights();
        values[at] = -values[at];
        keys.push(key(&with_constant(values)).id);
    }
    assert_eq!(keys.iter().collect::<rustc_hash::FxHashSet<_>>().len(), keys.len());
}

#[test]
fn shared_regions_are_hashed_once() {
    let shape = || [Shape::new(ElementType::F32, &[])];
    let nest = |inner: Region, _| {
        Builder::region(shape(), |b, x| b.push(Op::Call(inner.clone()), &b.push(Op::Call(inner), x)?)).unwrap()
    };
    let deep = |levels| (0..levels).fold(Builder::region(shape(), |_, x| Ok(x.to_vec())).unwrap(), nest);
    assert_ne!(key(&deep(80)), key(&deep(81)));
}

#[test]
fn an_entry_gives_back_the_artifact_and_holds_no_weights() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config { cache_dir: Some(folder.path().join("cache")), ..Config::default() };
    let (cache, options) = (DiskCache::new(&config).unwrap().unwrap(), Options::new(Target::new(Level::Avx2)));
    let label = || Label { model: "m".into(), cluster: "c".into(), signature: "s".into(), ..Label::default() };
    let transform = parse("hlo 1 @main(%x: f32[8]) { %y = fft(%x) kind=rfft lengths=[8] return %y }").unwrap();
    for computation in [with_constant(weights()), transform] {
        let [(compiled, first), (loaded, second)] =
            [(); 2].map(|()| cache.compile(&computation, &options, label).unwrap());
        assert_eq!((first.disk_writes, second.disk_hits, second.compiles), (1, 1, 0));
        let is_prepared = |argument: &Argument| matches!(argument, Argument::Prepared { .. });
        assert!(compiled.arguments.iter().any(is_prepared) || !compiled.library_calls.is_empty());
        let parts = |it: Artifact| {
            (it.code.bytes, it.arguments, it.library_calls, it.workspace_bytes, it.parameters, it.results)
        };
        assert!(parts(compiled) == parts(loaded));
    }
    assert!(Folder::new(config.cache_dir.as_ref().unwrap()).list().unwrap().iter().all(|entry| entry.bytes < 40_000));
}

/// An entry of these sections, whose checksum holds.
fn forged(target: &str, interface: &str, details: &Details) -> Entry {
    let (file, header) =
        (tempfile::NamedTempFile::new().unwrap(), Header { target: target.into(), ..Header::default() });
    std::fs::write(&file, entry::compose(&header, [interface.as_bytes(), &[0xc3; 2], &[0; 4]], details)).unwrap();
    Entry::read(file.path()).unwrap()
}

#[test]
fn an_interface_that_does_not_fit_is_refused() {
    let computation = parse("hlo 1 @main(%x: f32[8], %w: f32[8]) { return %x }").unwrap();
    let options = Options { weights: vec![1], ..Options::new(Target::new(Level::Avx2)) };
    let load = |arguments: &str, symbols: &str| {
        let interface = format!(
            r#"{{"arguments": [{arguments}], "symbols": [{symbols}], "workspace_bytes": 0, "library_calls": [],
                 "recipes": [{{"parameters": ["f32[8]"], "instructions": [], "results": [0]}}]}}"#
        );
        forged("avx2", &interface, &Details::default()).artifact(&computation, &options).is_ok()
    };
    let zeros = |count: usize| format!(r#"{{"Constant": ["f32[{count}]", {{"Repeated": {{"start": 0, "end": 4}}}}]}}"#);
    let prepared = |weights| format!(r#"{{"Prepared": {{"recipe": 0, "weights": {weights}}}}}"#);
    let symbol = r#"["f", {"start": 0, "end": 2}]"#;
    assert!(load(&format!(r#"{{"Parameter": 1}}, {}, {}"#, zeros(3 << 20), prepared("[1]")), symbol));
    let too_many = format!("{0}, {0}", zeros(3 << 20));
    for arguments in [r#"{"Parameter": 2}"#.into(), zeros(1 << 38), too_many, prepared("[0]"), prepared("[]")] {
        assert!(!load(&arguments, ""), "{arguments}");
    }
    assert!(!load("", &format!("{symbol}, {symbol}")));
}

#[test]
fn a_later_builds_entry_can_be_shown() {
    let details: Details = serde_json::from_str(r#"{"hlo": "text", "steps": [{"cycles": 1}], "news": 1}"#).unwrap();
    let entry = forged("avx10", "unreadable", &details);
    assert!(entry.details().unwrap().hlo == "text" && entry.disassemble(&details).unwrap().contains("avx10"));
}
