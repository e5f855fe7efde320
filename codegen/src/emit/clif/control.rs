//! Statements: loops, branches and calls become blocks with parameters.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, BlockArg};

use super::*;
use crate::kernel::{Block, Callee, Carried, Merged, Statement};

type Arguments = SmallVec<[BlockArg; 8]>;

pub(super) fn translate(function: &Function, target: Target, into: &mut ir::Function) {
    into.signature = signature(function.parameter_count);
    let exit = into.dfg.make_block();
    let result = into.dfg.append_block_param(exit, types::I32);
    let mut this = Translator {
        function,
        is_x86: target.level().is_x86(),
        is_sse: target.level() == Level::Baseline,
        cursor: FuncCursor::new(into),
        parts: vec![Parts::new(); function.values.len()],
        exit,
        frame: None,
        zeros: None,
        addresses: FxHashMap::default(),
        preheader: None,
        constants: FxHashMap::default(),
        imports: FxHashMap::default(),
    };
    let parameters = (0..function.parameter_count as u32).map(Value);
    let entry = this.block_taking(parameters.clone());
    this.enter(entry, parameters);
    this.statements(&function.body);
    let zero = this.filled(types::I32, 0);
    this.ins().jump(exit, &[zero.into()]);

    // A cold block goes last, so the end of this return is where the constant pool starts.
    this.cursor.insert_block(exit);
    this.cursor.func.layout.set_cold(exit);
    this.cursor.set_srcloc(ir::SourceLoc::new(0));
    this.ins().return_(&[result]);
}

fn signature(parameter_count: usize) -> ir::Signature {
    let (params, returns) = (vec![AbiParam::new(types::I64); parameter_count], vec![AbiParam::new(types::I32)]);
    ir::Signature { params, returns, call_conv: isa::CallConv::SystemV }
}

/// Whether a loop's body has no loop, and no call, which would take the registers.
fn is_innermost(body: &Block) -> bool {
    body.iter().all(|statement| match statement {
        Statement::For { .. } | Statement::While { .. } | Statement::Call { .. } => false,
        Statement::If { then, otherwise, .. } => is_innermost(then) && is_innermost(otherwise),
        Statement::Let(_) | Statement::Store(..) | Statement::Prefetch(_) | Statement::Return(_) => true,
    })
}

impl Translator<'_> {
    pub(super) fn new_block(&mut self) -> ir::Block {
        self.cursor.func.dfg.make_block()
    }

    pub(super) fn add_parameter(&mut self, block: ir::Block, ty: Type) -> Parts {
        let (part, count) = part_type(ty);
        (0..count).map(|_| self.cursor.func.dfg.append_block_param(block, part)).collect()
    }

    fn block_taking(&mut self, values: impl Iterator<Item = Value>) -> ir::Block {
        let block = self.new_block();
        for value in values {
            self.add_parameter(block, self.function.ty(value));
        }
        block
    }

    /// Continues in `block`, whose parameters become `values`.
    fn enter(&mut self, block: ir::Block, values: impl Iterator<Item = Value>) {
        self.cursor.insert_block(block);
        let mut parameters = self.cursor.func.dfg.block_params(block).iter().copied();
        for value in values {
            self.parts[value.index()] = parameters.by_ref().take(part_type(self.function.ty(value)).1).collect();
        }
    }

    fn arguments(&mut self, values: impl Iterator<Item = Value>) -> Arguments {
        values.flat_map(|value| self.get(value)).map(BlockArg::from).collect()
    }

    fn jump(&mut self, block: ir::Block, values: impl Iterator<Item = Value>) {
        let arguments = self.arguments(values);
        self.ins().jump(block, &arguments);
    }

    /// Ends the block with a branch to two new ones.
    pub(super) fn fork(&mut self, condition: ir::Value) -> [ir::Block; 2] {
        let (then, otherwise) = (self.new_block(), self.new_block());
        self.ins().brif(condition, then, &[], otherwise, &[]);
        [then, otherwise]
    }

    fn statements(&mut self, block: &Block) {
        for statement in block {
            match statement {
                Statement::Let(value) => self.parts[value.index()] = self.compute(*value),
                Statement::Store(access, value) => self.store(access, *value),
                Statement::Prefetch(access) => self.prefetch(access),
                Statement::For { index, start, end, step, carried, body } => {
                    self.counted_loop(*index, (*start, *end, *step), carried, body);
                }
                Statement::While { carried, test, condition, body } => self.while_loop(carried, test, *condition, body),
                Statement::If { condition, then, otherwise, merged } => {
                    self.branch(*condition, then, otherwise, merged)
                }
                Statement::Call { callee, arguments, result } => {
                    self.parts[result.index()] = smallvec![self.call(*callee, arguments)];
                }
                Statement::Return(value) => {
                    self.jump(self.exit, [*value].into_iter());
                    // The enclosing statement still ends a block, which Cranelift drops as unreachable.
                    let unreachable = self.new_block();
                    self.cursor.insert_block(unreachable);
                }
            }
        }
    }

    /// The test is at the bottom, and is repeated before the loop only if that may run no iteration.
    fn counted_loop(
        &mut self,
        index: Value,
        (start, end, step): (Value, Value, u32),
        carried: &[Carried],
        body: &Block,
    ) {
        let values = carried.iter().map(|carried| carried.value);
        let top = self.block_taking(values.clone().chain([index]));
        let after = self.block_taking(values.clone());
        let test = |this: &mut Self, mut arguments: Arguments, index: ir::Value| {
            let end = this.single(end);
            let runs = this.ins().icmp(IntCC::SignedLessThan, index, end);
            arguments.push(index.into());
            this.ins().brif(runs, top, &arguments, after, &arguments[..arguments.len() - 1]);
        };

        let initial = carried.iter().map(|carried| carried.initial);
        match (self.function.constant(start), self.function.constant(end)) {
            (Some(first), Some(limit)) if (first as i64) < limit as i64 => self.jump(top, initial.chain([start])),
            _ => {
                let initial = self.arguments(initial);
                let start = self.single(start);
                test(self, initial, start);
            }
        }
        if is_innermost(body) {
            self.preheader = self.cursor.current_block().and_then(|block| self.cursor.layout().last_inst(block));
        }
        self.enter(top, values.clone().chain([index]));
        self.statements(body);
        let next = self.arguments(carried.iter().map(|carried| carried.next));
        let index = self.single(index);
        let index = self.ins().iadd_imm_u(index, i64::from(step));
        test(self, next, index);
        self.preheader = None;
        self.enter(after, values);
    }

    fn while_loop(&mut self, carried: &[Carried], test: &Block, condition: Value, body: &Block) {
        let values = carried.iter().map(|carried| carried.value);
        let top = self.block_taking(values.clone());
        self.jump(top, carried.iter().map(|carried| carried.initial));
        self.enter(top, values);
        self.statements(test);
        let condition = self.single(condition);
        let [iteration, after] = self.fork(condition);
        self.cursor.insert_block(iteration);
        self.statements(body);
        self.jump(top, carried.iter().map(|carried| carried.next));
        self.cursor.insert_block(after);
    }

    fn branch(&mut self, condition: Value, then: &Block, otherwise: &Block, merged: &[Merged]) {
        let values = merged.iter().map(|merged| merged.value);
        let after = self.block_taking(values.clone());
        let condition = self.single(condition);
        let [taken, not_taken] = self.fork(condition);
        self.cursor.insert_block(taken);
        self.statements(then);
        self.jump(after, merged.iter().map(|merged| merged.then));
        self.cursor.insert_block(not_taken);
        self.statements(otherwise);
        self.jump(after, merged.iter().map(|merged| merged.otherwise));
        self.enter(after, values);
    }

    pub(super) fn import(&mut self, referent: Referent, parameter_count: usize) -> ir::FuncRef {
        let func = &mut *self.cursor.func;
        *self.imports.entry(referent).or_insert_with(|| {
            let name = ir::ExternalName::User(func.declare_imported_user_function(referent.name()));
            let signature = func.import_signature(signature(parameter_count));
            func.import_function(ir::ExtFuncData { name, signature, colocated: true, patchable: false })
        })
    }

    fn call(&mut self, callee: Callee, arguments: &[Value]) -> ir::Value {
        let arguments: SmallVec<[_; 6]> = arguments.iter().map(|&argument| self.single(argument)).collect();
        let call = match callee {
            Callee::Local(id) => {
                let callee = self.import(Referent::Function(id), arguments.len());
                self.ins().call(callee, &arguments)
            }
            Callee::Address(address) => {
                let address = self.single(address);
                let signature = signature(arguments.len());
                let signature = self.cursor.func.import_signature(signature);
                self.ins().call_indirect(signature, address, &arguments)
            }
        };
        self.cursor.func.dfg.first_result(call)
    }
}
