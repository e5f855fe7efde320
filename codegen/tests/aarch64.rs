//! What the innermost loops hold on AArch64, where no machine times them.

use std::collections::BTreeMap;
use std::fmt::Write;

use expect_test::expect;
use luffer_codegen::{Level, Options, Stage, Target, dump};
use luffer_hlo::text;

fn matmul([rows, steps, columns]: [usize; 3], [first, second, sum]: [&str; 3]) -> String {
    format!(
        "hlo 1 @main(%x: {first}[{rows},{steps}], %w: {second}[{steps},{columns}]) {{
            %y = dot(%x, %w) lhs_contracting=[1] rhs_contracting=[0] element={sum}
            return %y
        }}"
    )
}

/// Of 56×56 pixels, padded to keep its size.
fn convolution([inputs, outputs]: [usize; 2], size: usize, stride: usize, groups: usize) -> String {
    let window = format!("{{size={size} stride={stride} low={0} high={0}}}", size / 2);
    let image = "{batch=0 feature=3 spatial=[1, 2]}";
    let each = inputs / groups;
    format!(
        "hlo 1 @main(%x: f32[1,56,56,{inputs}], %w: f32[{size},{size},{each},{outputs}]) {{
            %y = convolution(%x, %w) window=[{window}, {window}] input={image}
                filter={{batch=3 feature=2 spatial=[0, 1]}} output={image} feature_groups={groups} element=f32
            return %y
        }}"
    )
}

fn kind(instruction: &str) -> &str {
    match instruction.split(' ').next().unwrap() {
        "fmla" | "sdot" | "usdot" => "multiply-adds",
        _ if instruction.contains("[sp") => "spills",
        "ldr" | "ldur" | "ld1r" | "ldp" | "prfm" | "prfum" => "loads",
        _ => "others",
    }
}

/// Of the loops without another inside, the one with the most multiply-adds.
fn hottest_loop(listing: &str) -> Vec<&str> {
    let hexadecimal = |digits| usize::from_str_radix(digits, 16).ok();
    let lines = listing.lines().filter_map(|line| line.trim().split_once("  "));
    let code: BTreeMap<_, _> = lines.map(|(offset, instruction)| (hexadecimal(offset).unwrap(), instruction)).collect();
    let branches =
        code.iter().filter(|(_, instruction)| instruction.starts_with("b ") || instruction.starts_with("b."));
    let targets = branches.filter_map(|(&offset, branch)| Some((hexadecimal(branch.split_once("0x")?.1)?, offset)));
    let loops: Vec<_> = targets.filter(|(top, bottom)| top < bottom).collect();
    let innermost = loops.iter().filter(|(top, bottom)| !loops.iter().any(|(_, other)| (top..bottom).contains(&other)));
    let bodies = innermost.map(|&(top, bottom)| code.range(top..=bottom).map(|(_, &it)| it).collect::<Vec<_>>());
    bodies.max_by_key(|body| body.iter().filter(|it| kind(it) == "multiply-adds").count()).unwrap()
}

#[test]
fn inner_loops() {
    let (floats, large) = (["f32"; 3], [384, 512, 512]);
    let exp = "hlo 1 @main(%x: f32[65536], %w: f32[]) { %y = exp(%x) return %y }";
    let mut table = "                     multiply-adds loads spills others\n".to_owned();
    for (name, level, source) in [
        ("matmul", Level::Neon, matmul(large, floats)),
        ("matmul of f64", Level::Neon, matmul(large, ["f64"; 3])),
        ("one row", Level::Neon, matmul([1, 2048, 2048], floats)),
        ("matmul with sdot", Level::NeonDotProd, matmul(large, ["i8", "i8", "i32"])),
        ("matmul with usdot", Level::NeonI8mm, matmul(large, ["u8", "i8", "i32"])),
        ("1x1 convolution", Level::Neon, convolution([256, 64], 1, 1, 1)),
        ("3x3 (Winograd)", Level::Neon, convolution([64, 64], 3, 1, 1)),
        ("3x3, stride 2", Level::Neon, convolution([128, 128], 3, 2, 1)),
        ("7x7 of 3 colours", Level::Neon, convolution([3, 64], 7, 2, 1)),
        ("3x3, depthwise", Level::Neon, convolution([128, 128], 3, 1, 128)),
        ("exp", Level::Neon, exp.into()),
    ] {
        let options = Options { weights: vec![1], ..Options::new(Target::new(level)) };
        let listing = dump(&text::parse(&source).unwrap(), &options, Stage::Assembly).unwrap();
        assert!(!listing.contains(".inst"), "{listing}");
        let body = hottest_loop(&listing);
        println!("{name}:\n{}\n", body.join("\n"));
        let [multiply_adds, loads, spills, others] = ["multiply-adds", "loads", "spills", "others"]
            .map(|wanted| body.iter().filter(|it| kind(it) == wanted).count());
        writeln!(table, "{name:20} {multiply_adds:13} {loads:5} {spills:6} {others:6}").unwrap();
    }
    expect![[r#"
                             multiply-adds loads spills others
        matmul                          96    40      0      6
        matmul of f64                   96    40      0      6
        one row                         16    24      0     11
        matmul with sdot                96    40      0     30
        matmul with usdot               96    40      0     30
        1x1 convolution                 96    40      0      6
        3x3 (Winograd)                  64    33      0     12
        3x3, stride 2                   64    32      0      8
        7x7 of 3 colours                64    32      0      5
        3x3, depthwise                  48    36      0     41
        exp                             36     4      0     83
    "#]]
    .assert_eq(&table);
}
