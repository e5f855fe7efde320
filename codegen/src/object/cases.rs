//! Choosing among an export's cases by the sizes that a call gives.

use cranelift::prelude::types::{I8, I32, I64};
use cranelift::prelude::{InstBuilder, IntCC, MemFlagsData, Value};
use cranelift_module::{FuncId, Linkage};
use luffer_hlo::Result;
use luffer_hlo::size::{Arithmetic, Relation, Symbol};

use super::entry::{RUN, RUN_SIZED, Support, WORD};
use super::{Body, Case, Export, Platform, Prototype, Refusal, Writer};

/// Takes the sizes, the inputs, and where to write.
const OUTPUT_DIMS: Prototype = (&[I64; 3], I32);

impl<'a> Writer<'a> {
    pub(super) fn export(&mut self, platform: &Platform, export: &'a Export, support: Support) -> Result<()> {
        let [run, run_sized, output_dims] = export.all_symbols();
        let define = |(number, case): (usize, &'a Case)| {
            let name = if export.has_cases() { format!("{run}.case{number}") } else { run.clone() };
            self.by_cpu(platform, &name, &case.variants, support)
        };
        let cases: Vec<FuncId> = export.cases.iter().enumerate().map(define).collect::<Result<_>>()?;
        let call_case = |f: &mut Body, case: usize, arguments: &[Value]| {
            let status = f.call(cases[case], arguments);
            // An indirect function is declared with the result of its resolver.
            if f.b.func.dfg.value_type(status) == I32 { status } else { f.b.ins().ireduce(I32, status) }
        };
        if !export.has_cases() {
            self.define(&run, Linkage::Export, RUN, |f, arguments| {
                let no_sizes = f.b.ins().iconst(I64, 0);
                call_case(f, 0, &[&[no_sizes], arguments].concat())
            })?;
            return Ok(());
        }
        let sized = self.define(&run_sized, Linkage::Export, RUN_SIZED, |f, arguments| {
            f.choose(export, arguments[0], arguments[1], |f, case, _| call_case(f, case, arguments))
        })?;
        self.define(&run, Linkage::Export, RUN, |f, arguments| {
            let sizes = f.stack_memory(WORD * export.sizes.len().max(1));
            for (position, symbol) in export.sizes.iter().enumerate() {
                let most = f.b.ins().iconst(I64, symbol.most);
                f.store(sizes, position * WORD, most);
            }
            f.call(sized, &[&[sizes], arguments].concat())
        })?;
        self.define(&output_dims, Linkage::Export, OUTPUT_DIMS, |f, arguments| {
            f.choose(export, arguments[0], arguments[1], |f, case, sizes| {
                for (position, size) in export.cases[case].outputs.iter().flatten().enumerate() {
                    let size = size.interpret(&mut Words { f, sizes });
                    f.store(arguments[2], position * WORD, size);
                }
                f.status(0)
            })
        })?;
        Ok(())
    }
}

impl Body<'_> {
    /// Returns what `then` gives for the first case that admits the call. It reads no input until the sizes are in
    /// range.
    fn choose(
        &mut self,
        export: &Export,
        sizes: Value,
        inputs: Value,
        then: impl Fn(&mut Self, usize, &[Value]) -> Value,
    ) -> Value {
        if !export.sizes.is_empty() {
            self.refuse_unless(sizes, Refusal::SizeOutOfRange);
        }
        let sizes: Vec<_> = (0..export.sizes.len()).map(|position| self.load(sizes, position * WORD)).collect();
        for (&size, &symbol) in sizes.iter().zip(&export.sizes) {
            let is_within = self.is_within(size, symbol);
            self.refuse_unless(is_within, Refusal::SizeOutOfRange);
        }
        for (number, case) in export.cases.iter().enumerate() {
            let [taken, next] = [(); 2].map(|()| self.b.create_block());
            let admits = self.admits(case, &sizes, inputs);
            self.b.ins().brif(admits, taken, &[], next, &[]);
            self.b.switch_to_block(taken);
            let status = then(self, number, &sizes);
            self.b.ins().return_(&[status]);
            self.b.switch_to_block(next);
        }
        self.status(Refusal::SizeOutOfRange as i64)
    }

    fn admits(&mut self, case: &Case, sizes: &[Value], inputs: Value) -> Value {
        let mut conditions: Vec<_> =
            sizes.iter().zip(&case.ranges).map(|(&size, &symbol)| self.is_within(size, symbol)).collect();
        for guard in &case.guards {
            let value = guard.size.interpret(&mut Words { f: self, sizes });
            let comparison = match guard.relation {
                Relation::Zero => IntCC::Equal,
                Relation::NotZero => IntCC::NotEqual,
                Relation::NotNegative => IntCC::SignedGreaterThanOrEqual,
            };
            let zero = self.b.ins().iconst(I64, 0);
            conditions.push(self.b.ins().icmp(comparison, value, zero));
        }
        for &(input, is_set) in &case.switches {
            let address = self.load(inputs, input * WORD);
            let flag = self.b.ins().load(I8, MemFlagsData::trusted(), address, 0);
            let zero = self.b.ins().iconst(I8, 0);
            conditions.push(self.b.ins().icmp(if is_set { IntCC::NotEqual } else { IntCC::Equal }, flag, zero));
        }
        let always = self.b.ins().iconst(I8, 1);
        conditions.into_iter().fold(always, |all, condition| self.b.ins().band(all, condition))
    }

    fn is_within(&mut self, size: Value, Symbol { least, most, .. }: Symbol) -> Value {
        let [least, span] = [least, most - least].map(|bound| self.b.ins().iconst(I64, bound));
        let beyond_least = self.b.ins().isub(size, least);
        self.b.ins().icmp(IntCC::UnsignedLessThanOrEqual, beyond_least, span)
    }
}

/// Computes sizes from those of a call.
struct Words<'a, 'b> {
    f: &'a mut Body<'b>,
    sizes: &'a [Value],
}

impl Arithmetic for Words<'_, '_> {
    type Value = Value;

    fn constant(&mut self, value: i64) -> Value {
        self.f.b.ins().iconst(I64, value)
    }

    fn symbol(&mut self, symbol: Symbol) -> Value {
        self.sizes[symbol.index as usize]
    }

    fn add(&mut self, x: Value, y: Value) -> Value {
        self.f.b.ins().iadd(x, y)
    }

    fn mul(&mut self, x: Value, y: Value) -> Value {
        self.f.b.ins().imul(x, y)
    }

    fn div(&mut self, x: Value, divisor: i64) -> Value {
        let divisor = self.constant(divisor);
        self.f.b.ins().udiv(x, divisor)
    }

    fn min(&mut self, x: Value, y: Value) -> Value {
        self.f.b.ins().smin(x, y)
    }

    fn max(&mut self, x: Value, y: Value) -> Value {
        self.f.b.ins().smax(x, y)
    }
}
