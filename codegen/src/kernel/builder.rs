//! Builds a kernel function, sharing equal values and hoisting each out of the loops that it does not depend on.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::*;
use crate::Target;

/// Methods take `&self`, so calls nest. Where scalars meet vectors, the scalars are splatted.
pub struct Builder {
    pub target: Target,
    pub lanes: usize,
    state: RefCell<State>,
}

/// What makes two values the same. Loads also carry the count of fences before them.
type Key = (Op, Type, u32);

struct State {
    function: Function,
    /// For each value, the scope that it is defined in.
    depths: Vec<u16>,
    scopes: Vec<Scope>,
    known: FxHashMap<Key, Value>,
    fences: u32,
}

#[derive(Default)]
struct Scope {
    block: Block,
    keys: Vec<Key>,
    /// The outermost scope that a value may move to: nothing leaves a branch.
    floor: u16,
    /// The same for loads, which do not cross a fence.
    load_floor: u16,
}

impl Builder {
    pub fn new(name: String, parameter_count: usize, target: Target, lanes: usize) -> Self {
        let values = vec![(Op::Bound, Lane::I64.scalar()); parameter_count];
        let function =
            Function { name, parameter_count, lanes, slots: Vec::new(), data: Vec::new(), values, body: Block::new() };
        let (depths, scopes) = (vec![0; parameter_count], vec![Scope::default()]);
        Self {
            target,
            lanes,
            state: RefCell::new(State { function, depths, scopes, known: FxHashMap::default(), fences: 0 }),
        }
    }

    pub fn finish(self) -> Function {
        let body = self.close();
        let mut function = Function { body, ..self.state.into_inner().function };
        let used = prune::remove_unused(&mut function);
        if !function.values.iter().zip(used).any(|((_, ty), is_used)| is_used && ty.vector) {
            function.lanes = Target::NARROW_LANES;
        }
        function
    }

    pub fn parameter(&self, position: u32) -> Value {
        Value(position)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.state.borrow().function.ty(value)
    }

    pub fn op(&self, value: Value) -> Op {
        *self.state.borrow().function.op(value)
    }

    /// How deep in loops and branches the value is computed.
    pub fn depth(&self, value: Value) -> usize {
        self.state.borrow().depths[value.index()].into()
    }

    /// The address of fresh stack memory, aligned to 64 bytes.
    pub fn allocate(&self, bytes: usize) -> Value {
        let offset = self.state.borrow().function.frame_bytes();
        self.state.borrow_mut().function.slots.push(offset..offset + bytes as u32);
        self.intern(Op::FrameAddress(offset), Lane::I64.scalar())
    }

    /// The address of read-only memory that holds these entries.
    pub fn data(&self, entries: &[Datum]) -> Value {
        let position = self.state.borrow().function.data.len() as u32;
        self.state.borrow_mut().function.data.extend(entries);
        self.intern(Op::DataAddress(position), Lane::I64.scalar())
    }

    /// The value of `op`, computed once and as far out as its operands allow.
    pub fn intern(&self, op: Op, ty: Type) -> Value {
        let state = &mut *self.state.borrow_mut();
        let is_load = matches!(op, Op::Load(_));
        let key = (op, ty, if is_load { state.fences } else { 0 });
        if let Some(&value) = state.known.get(&key) {
            return value;
        }
        let value = if let Op::Constant(_) = op {
            state.define(op, ty, 0)
        } else {
            let scope = &state.scopes[state.scopes.len() - 1];
            let floor = if is_load { scope.load_floor } else { scope.floor };
            let depth = op.operands().iter().map(|operand| state.depths[operand.index()]).fold(floor, u16::max);
            let value = state.define(op, ty, depth);
            state.scopes[usize::from(depth)].block.push(Statement::Let(value));
            state.scopes[usize::from(depth)].keys.push(key);
            value
        };
        state.known.insert(key, value);
        value
    }

    fn define_here(&self, op: Op, ty: Type) -> Value {
        let state = &mut *self.state.borrow_mut();
        state.define(op, ty, state.scopes.len() as u16 - 1)
    }

    pub fn push(&self, statement: Statement) {
        let scopes = &mut self.state.borrow_mut().scopes;
        scopes.last_mut().expect("the function's own scope is open").block.push(statement);
    }

    /// Reads memory that has not changed since the last fence, and will not before the next.
    pub fn load(&self, ty: Type, access: Access) -> Value {
        self.intern(Op::Load(access), ty)
    }

    /// Whether the same [`load`](Self::load) again would give this value.
    pub(super) fn is_current(&self, load: Value) -> bool {
        let state = self.state.borrow();
        state.known.get(&(*state.function.op(load), state.function.ty(load), state.fences)) == Some(&load)
    }

    /// Reads memory here and now.
    pub fn load_in_order(&self, ty: Type, access: Access) -> Value {
        let value = self.define_here(Op::Load(access), ty);
        self.push(Statement::Let(value));
        value
    }

    /// Keeps later loads below this point. A loop whose stores feed its loads needs one at the top of its body.
    pub fn fence(&self) {
        let state = &mut *self.state.borrow_mut();
        state.fences += 1;
        let depth = state.scopes.len() - 1;
        state.scopes[depth].load_floor = depth as u16;
    }

    pub fn store(&self, access: Access, value: Value) {
        self.push(Statement::Store(access, value));
    }

    pub fn call(&self, callee: Callee, arguments: &[Value]) -> Value {
        let result = self.define_here(Op::Bound, Lane::I32.scalar());
        self.push(Statement::Call { callee, arguments: arguments.to_vec(), result });
        self.fence();
        result
    }

    /// Runs `chain` for each item, and interleaves what they compute: the first value of each, then the second, and so
    /// on. A processor looks only so far ahead, and would otherwise wait on one chain while the next lies out of sight.
    pub fn interleave<T>(&self, items: &[T], mut chain: impl FnMut(&T)) {
        if let [only] = items {
            return chain(only);
        }
        let depth = self.state.borrow().scopes.len() - 1;
        let length = || self.state.borrow().scopes[depth].block.len();
        let start = length();
        // Each new statement's position in its own chain.
        let mut positions = Vec::new();
        for item in items {
            let before = length();
            chain(item);
            positions.extend(0..length() - before);
        }
        let State { function, scopes, .. } = &mut *self.state.borrow_mut();
        let statements = &mut scopes[depth].block[start..];
        let mut ranks = FxHashMap::default();
        for (statement, position) in statements.iter().zip(positions) {
            let &Statement::Let(value) = statement else { return };
            // What chains share was computed by the first that needed it, and no value may pass its operands.
            let operands = function.op(value).operands();
            let rank = operands.iter().filter_map(|operand| ranks.get(operand).copied()).fold(position, usize::max);
            ranks.insert(value, rank);
        }
        statements.sort_by_cached_key(|statement| if let Statement::Let(value) = statement { ranks[value] } else { 0 });
    }

    fn open(&self, is_branch: bool) {
        let scopes = &mut self.state.borrow_mut().scopes;
        let depth = scopes.len() as u16;
        let outer = &scopes[scopes.len() - 1];
        let (floor, load_floor) = if is_branch { (depth, depth) } else { (outer.floor, outer.load_floor) };
        scopes.push(Scope { floor, load_floor, ..Scope::default() });
    }

    fn close(&self) -> Block {
        let state = &mut *self.state.borrow_mut();
        let scope = state.scopes.pop().expect("a scope is open");
        for key in &scope.keys {
            state.known.remove(key);
        }
        scope.block
    }

    fn bind(&self, like: &[Value]) -> Vec<Value> {
        like.iter().map(|&value| self.define_here(Op::Bound, self.ty(value))).collect()
    }

    /// Gives `next` the types of `values`, which may have more lanes.
    fn carry(&self, values: &[Value], initial: &[Value], next: &[Value]) -> Vec<Carried> {
        assert_eq!(values.len(), next.len(), "a loop yields one value for each that it carries");
        let carry = |((&value, &initial), &next)| Carried { value, initial, next: self.widen_like(next, value) };
        values.iter().zip(initial).zip(next).map(carry).collect()
    }

    /// Makes a finished loop's variables values of the scope around it.
    fn release(&self, values: &[Value]) {
        let state = &mut *self.state.borrow_mut();
        values.iter().for_each(|value| state.depths[value.index()] = state.scopes.len() as u16 - 1);
    }

    /// A counted loop. `body` takes the index and the carried values, and gives their next values.
    pub fn fold(
        &self,
        (start, end, step): (Value, Value, usize),
        initial: &[Value],
        body: impl FnOnce(Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        match (self.as_integer(start), self.as_integer(end)) {
            (Some(first), Some(limit)) if first >= limit => return initial.to_vec(),
            (Some(first), Some(limit)) if first + step as i64 >= limit => {
                return body(start, initial)
                    .iter()
                    .zip(initial)
                    .map(|(&next, &like)| self.widen_like(next, like))
                    .collect();
            }
            _ => self.open(false),
        }
        let index = self.define_here(Op::Bound, Lane::I64.scalar());
        let values = self.bind(initial);
        let carried = self.carry(&values, initial, &body(index, &values));
        let body = self.close();
        self.push(Statement::For { index, start, end, step: step as u32, carried, body });
        self.release(&values);
        values
    }

    /// A counted loop that carries nothing.
    pub fn repeat(&self, range: (Value, Value, usize), body: impl FnOnce(Value)) {
        self.fold(range, &[], |index, _| {
            body(index);
            Vec::new()
        });
    }

    /// A loop that runs while `test` holds. Nothing is hoisted out of it, and `body` may use what `test` computed.
    pub fn while_loop(
        &self,
        initial: &[Value],
        test: impl FnOnce(&[Value]) -> Value,
        body: impl FnOnce(&[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        self.open(true);
        self.fence();
        let values = self.bind(initial);
        let condition = test(&values);
        self.open(true);
        let carried = self.carry(&values, initial, &body(&values));
        let body = self.close();
        let test = self.close();
        self.push(Statement::While { carried, test, condition, body });
        self.release(&values);
        self.fence();
        values
    }

    /// Runs one of two blocks, which give values of the same types.
    pub fn branch(
        &self,
        condition: Value,
        then: impl FnOnce() -> Vec<Value>,
        otherwise: impl FnOnce() -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(bits) = self.as_constant(condition) {
            return if bits != 0 { then() } else { otherwise() };
        }
        self.open(true);
        let then_values = then();
        let then = self.close();
        self.open(true);
        let other_values = otherwise();
        let otherwise = self.close();
        let values = self.bind(&then_values);
        let merge = |((&value, then), otherwise)| Merged { value, then, otherwise };
        let merged = values.iter().zip(then_values).zip(other_values).map(merge).collect();
        self.push(Statement::If { condition, then, otherwise, merged });
        values
    }

    pub fn when(&self, condition: Value, then: impl FnOnce()) {
        let then = || {
            then();
            Vec::new()
        };
        self.branch(condition, then, Vec::new);
    }
}

impl State {
    fn define(&mut self, op: Op, ty: Type, depth: u16) -> Value {
        self.function.values.push((op, ty));
        self.depths.push(depth);
        Value(self.depths.len() as u32 - 1)
    }
}
