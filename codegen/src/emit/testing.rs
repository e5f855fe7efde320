//! Runs kernel IR in tests.

use crate::kernel::{Access, Builder, Condition, Function, Lane, Type, Value};
use crate::{LoadedCode, Options, Target, emit};

/// As `test_each_target!`, and one more test in which the same checks compile their code for the remaining targets.
macro_rules! test_or_compile_each_target {
    ($($check:ident),* $(,)?) => {
        test_each_target!($($check),*);

        #[test]
        fn targets_that_cannot_run_here_compile() {
            for target in crate::Target::all().filter(|target| !target.runs_here()) {
                $($check(target);)*
            }
        }
    };
}
pub(crate) use test_or_compile_each_target;

/// A function for the emitter of the target's width, even if it has no vectors.
pub fn finish(b: Builder) -> Function {
    Function { lanes: b.lanes, ..b.finish() }
}

/// One way to compile a lane-wise computation.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub target: Target,
    pub vector: bool,
}

impl Form {
    /// On scalars, and on vectors.
    pub fn both(target: Target) -> impl Iterator<Item = Self> {
        [false, true].into_iter().map(move |vector| Self { target, vector })
    }

    pub fn builder(self, parameter_count: usize) -> Builder {
        Builder::new("test".into(), parameter_count, self.target, self.target.lanes())
    }

    pub fn ty(self, lane: Lane) -> Type {
        Type { lane, vector: self.vector }
    }

    /// The bits that `body` gives for each row of `columns`, or `None` if the code compiles but cannot run here.
    pub fn map(self, columns: &[(Lane, &[u64])], body: impl Fn(&Builder, &[Value]) -> Value) -> Option<Vec<u64>> {
        let width = |lane: Lane| if lane.is_64_bit() { 8 } else { 4 };
        let rows = columns[0].1.len();
        let padded = rows.next_multiple_of(self.target.lanes());
        let b = self.builder(1);
        let mut memory = vec![0; 8 * padded * (columns.len() + 1)];
        for (&(lane, column), bytes) in columns.iter().zip(memory.chunks_mut(8 * padded).skip(1)) {
            let slots = bytes.chunks_mut(width(lane));
            slots.zip(column).for_each(|(slot, bits)| slot.copy_from_slice(&bits.to_le_bytes()[..width(lane)]));
        }
        let mut result_lane = Lane::Bool;
        b.repeat((b.index(0), b.index(padded), if self.vector { self.target.lanes() } else { 1 }), |row| {
            let access = |column: usize, lane| Access {
                index: Some((row, width(lane) as u8)),
                ..Access::at(b.parameter(0), (8 * padded * column) as i32)
            };
            let load = |(column, &(lane, _))| match lane {
                Lane::Bool => {
                    let word = b.load(self.ty(Lane::I32), access(column, lane));
                    b.compare(Condition::Ne, word, b.integer(word, 0))
                }
                _ => b.load(self.ty(lane), access(column, lane)),
            };
            let mut result = body(&b, &(1..).zip(columns).map(load).collect::<Vec<_>>());
            result_lane = b.ty(result).lane;
            if result_lane == Lane::Bool {
                let [zero, one] = [0, 1].map(|bit| b.constant(Lane::I32.scalar(), bit));
                result = b.select(result, one, zero);
            }
            b.store(access(0, result_lane), if self.vector { b.splat(result) } else { result });
        });
        run(&[finish(b)], self.target, &mut memory)?;
        let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Some(memory.chunks(width(result_lane)).take(rows).map(bits).collect())
    }
}

/// Calls the first function with the address of `memory`, or gives `None` if the code compiles but cannot run here.
pub fn run(functions: &[Function], target: Target, memory: &mut [u8]) -> Option<i32> {
    let code = emit::link(functions, &Options { verify: true, ..Options::new(target) })
        .unwrap_or_else(|error| panic!("{target}: {error}\n{}", functions[0]));
    let loaded = target.runs_here().then(|| LoadedCode::load(&code).unwrap())?;
    let null = std::ptr::null_mut();
    // SAFETY: the CPU runs the target, and tests build functions that keep within `memory`.
    Some(unsafe { loaded.entry()(memory.as_mut_ptr().cast(), null as _, null, null as _) })
}
