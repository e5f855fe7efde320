//! Very long programs compile on a small stack, into code that grows no faster than they do.
//!
//! `LUFFER_CHAIN=100000 cargo test --release -p luffer-fuzz --test chains -- --nocapture` shows the times.

use std::time::Instant;

use luffer_codegen::{Argument, Level, Options, Target, compile};
use luffer_hlo::{Builder, Computation, ElementType, Op, Shape, Value, text};

const STACK_BYTES: usize = 2 << 20;

/// About `length` instructions. Each link makes `%y` of the last link's `%x`, and of `%w` and `%i`, which never change.
fn chain(link: &str, length: usize) -> Computation {
    let link = text::parse(&format!(
        "hlo 1
        @add(%a: f32[], %b: f32[]) {{ %c = add(%a, %b) return %c }}
        @less(%n: i32[], %x: f32[8,8]) {{ %m = constant i32[] {{9}} %c = compare(%n, %m) direction=lt return %c }}
        @step(%n: i32[], %x: f32[8,8]) {{ %m = add(%n, %n) %y = mul(%x, %x) return %m, %y }}
        @main(%x: f32[8,8], %w: f32[8,8], %i: i32[]) {{ %zero = constant f32[] {{0}} {link} return %y }}"
    ))
    .unwrap();
    let (b, x) = Builder::new(link.parameter_shapes().to_vec()).unwrap();
    let extend = |last, _| b.inline(&link, &[last, x[1], x[2]]).unwrap()[0];
    let last = (0..length / (link.instructions().len() - 1)).fold(x[0], extend);
    b.finish([last]).unwrap()
}

fn check(name: &'static str, link: &'static str) {
    let length = std::env::var("LUFFER_CHAIN").map_or(1200, |length| length.parse().unwrap());
    let code_bytes = move |(length, weights): (usize, Vec<usize>)| {
        let chain = chain(link, length);
        let start = Instant::now();
        let artifact = compile(&chain, &Options { weights, ..Options::new(Target::native()) }).unwrap();
        println!("{name}: {length} instructions in {:.0?}, {} bytes", start.elapsed(), artifact.code.bytes.len());
        artifact.code.bytes.len()
    };
    let cases = [(length / 4, vec![]), (length, vec![]), (length, vec![0, 1])];
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || cases.map(code_bytes));
    let [short, long, _] = thread.unwrap().join().unwrap();
    assert!(long <= 6 * short, "{short} bytes became {long}");
}

#[test]
fn a_long_reducer_compiles() {
    let scalar = || Shape::scalar(ElementType::F32);
    let link = |b: &Builder, x: &[Value]| Ok([(0..20_000).try_fold(x[0], |last, _| b.sub(last, x[1]))?]);
    let reduce =
        Op::Reduce { dimensions: [0][..].into(), reducer: Builder::region([scalar(), scalar()], link).unwrap() };
    let program = Builder::region([scalar().with_dims(&[8]), scalar()], |b, x| b.push(reduce, x)).unwrap();
    for target in [Target::new(Level::Baseline), Target::new(Level::Avx512)] {
        assert_eq!(compile(&program, &Options::new(target)).unwrap().steps.len(), 1);
    }
}

#[test]
fn a_chain_of_weights_is_not_prepared_again_for_each_link() {
    let links = 500_usize;
    let program = Builder::region(vec![Shape::new(ElementType::F32, &[8]); 2], |b, x| {
        (0..links).try_fold([x[0], x[1]], |[x, w], _| Ok([b.sub(x, w)?, b.mul(w, w)?]))
    });
    let artifact = compile(&program.unwrap(), &Options { weights: vec![1], ..Options::new(Target::native()) }).unwrap();
    let length = |argument: &Argument| match argument {
        Argument::Prepared { computation, .. } => computation.instructions().len(),
        _ => 0,
    };
    assert!((1..40 * links).contains(&artifact.arguments.iter().map(length).sum()));
}

#[test]
fn regions_that_multiply_are_refused() {
    let level = |n| format!("@{}(%i: i32[]) {{ %j = case(%i, %i) branches=[@{n}, @{n}] return %j }}", n + 1);
    let levels: String = (0..60).map(level).collect();
    let program = format!("hlo 1 @0(%i: i32[]) {{ return %i }} {}", levels.replace("@60", "@main"));
    let error = compile(&text::parse(&program).unwrap(), &Options::new(Target::native())).unwrap_err();
    assert_eq!(error.message, "more than the limit of 4000000 instructions after inlining");
}

macro_rules! chains {
    ($($name:ident: $link:literal,)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), $link);
        }
    )*};
}

chains! {
    arithmetic: "%a = mul(%x, %w) %y = sub(%a, %w)",
    diamonds: "%a = neg(%x) %b = abs(%x) %y = max(%a, %b)",
    transposed_diamonds: "%a = transpose(%x) permutation=[1, 0] %y = add(%a, %x)",
    shuffles: "%a = reshape(%x) to=[2, 32] %b = transpose(%a) permutation=[1, 0] %c = reverse(%b) dimensions=[1]
        %y = reshape(%c) to=[8, 8]",
    stencils: "%a = pad(%x, %zero) padding=[{low=1 high=-1}, {}] %b = reverse(%x) dimensions=[1] %y = add(%a, %b)",
    rolls: "%a = slice(%x) ranges=[0:3, 0:8] %b = slice(%x) ranges=[3:8, 0:8] %y = concatenate(%b, %a) dimension=0",
    updates: "%a = dynamic_slice(%x, %i, %i) sizes=[2, 8] %b = neg(%a) %y = dynamic_update_slice(%x, %b, %i, %i)",
    gathers: "%a = convert(%x) to=i32 %b = reshape(%w) to=[64]
        %y = gather(%b, %a) collapsed=[0] index_map=[0] index_vector=2 sizes=[1]",
    reductions: "%a = reduce(%x, %zero) dimensions=[1] reducer=@add %b = broadcast(%a) to=[8, 8] mapping=[0]
        %y = sub(%x, %b)",
    small_windows: "%y = reduce_window(%x, %zero) window=[{size=2 low=1}, {size=2 high=1}] reducer=@add",
    products: "%y = dot(%x, %w) lhs_contracting=[1] rhs_contracting=[0] element=f32",
    loops: "%n, %y = while(%i, %x) condition=@less body=@step",
}
