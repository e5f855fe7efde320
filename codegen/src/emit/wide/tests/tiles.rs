//! What the inner loops that matter most compile to.

use expect_test::expect;

use crate::kernel::*;
use crate::{Level, Options, Target, emit};

/// The instructions of the loop that the first backward jump closes, without their offsets.
fn inner_loop(b: Builder) -> Vec<String> {
    let target = b.target;
    let listing = emit::disassemble(&emit::link(&[b.finish()], &Options::new(target)).unwrap(), target);
    let lines: Vec<_> = listing.lines().filter_map(|line| line.trim().split_once("  ")).collect();
    let end = lines.iter().position(|(_, text)| text.starts_with("jl ")).unwrap();
    let head = &lines[end].1["jl 0x".len()..];
    assert_eq!(usize::from_str_radix(head, 16).unwrap() % 32, 0);
    lines[..end].iter().skip_while(|(offset, _)| *offset != head).map(|(_, text)| text.to_string()).collect()
}

#[test]
fn product_tiles_have_no_moves_or_spills() {
    for (target, columns) in [(Target::new(Level::Avx2), 2), (Target::new(Level::Avx512), 4)] {
        let b = Builder::new("tile".into(), 4, target, target.lanes());
        let ty = Lane::F32.vector();
        let bytes = 4 * target.lanes();
        let at = |base, offset: usize| Access::at(base, offset as i32);
        // These live across the inner loop, which has no room for them.
        let biases: Vec<Value> = (0..columns).map(|column| b.load(ty, at(b.parameter(3), column * bytes))).collect();
        b.repeat((b.index(0), b.index(600), 6), |top| {
            let left = b.add(b.parameter(0), b.mul(top, b.index(4000)));
            let sums = b.fold((b.index(0), b.index(1000), 1), &vec![b.constant(ty, 0); 6 * columns], |k, sums| {
                let right = b.add(b.parameter(1), b.mul(k, b.index(columns * bytes)));
                let right: Vec<Value> = (0..columns).map(|column| b.load(ty, at(right, column * bytes))).collect();
                let left =
                    |row: usize| b.load(Lane::F32.scalar(), Access { index: Some((k, 4)), ..at(left, row * 4000) });
                (0..sums.len()).map(|n| b.mul_add(left(n / columns), right[n % columns], sums[n])).collect()
            });
            let out = b.add(b.parameter(2), b.mul(top, b.index(columns * bytes)));
            sums.iter().enumerate().for_each(|(n, &sum)| b.store(at(out, n * bytes), b.add(sum, biases[n % columns])));
        });
        let code = inner_loop(b);
        let count = |mnemonic| code.iter().filter(|line| line.starts_with(mnemonic)).count();
        let counts = [count("vfmadd231ps"), count("vmovups"), count("vpbroadcastd"), count("v")];
        assert_eq!(counts, [6 * columns, columns, 6, 7 * columns + 6], "{code:#?}");
        assert!(code.len() <= count("v") + 5 && !code.iter().any(|line| line.contains("rsp")), "{code:#?}");
    }
}

#[test]
fn loads_broadcasts_and_displacements_become_operands() {
    let b = Builder::new("scale".into(), 4, Target::new(Level::Avx512), 16);
    b.repeat((b.index(0), b.index(1024), 16), |row| {
        let at = |parameter, index| Access { index: Some((index, 4)), ..Access::at(b.parameter(parameter), 0) };
        let x = b.load(Lane::F32.vector(), at(0, b.add(row, b.index(3))));
        let scaled = b.mul(b.load(Lane::F32.scalar(), at(1, row)), b.mul(x, b.float(x, 0.5)));
        b.store(at(2, row), scaled);
    });
    expect![[r#"
        vmulps zmm1, zmm0, [rdi+rax*4+0xc]
        vmulps zmm1, zmm1, [rsi+rax*4]{1to16}
        vmovups [rdx+rax*4], zmm1
        lea rax, [rax+0x10]
        cmp rax, 0x400"#]]
    .assert_eq(&inner_loop(b).join("\n"));
}
