//! The kernel IR as text, for reading only.

use std::fmt::{self, Display, Formatter};

use super::*;

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let parameters = self.names((0..self.parameter_count as u32).map(Value));
        writeln!(f, "fn {}({parameters}) lanes={} frame={} {{", self.name, self.lanes, self.frame_bytes())?;
        self.write_block(f, &self.body, 1)?;
        for (row, entries) in self.data.chunks(8).enumerate() {
            let entries: Vec<_> = entries.iter().map(Datum::to_string).collect();
            writeln!(f, "  data + {}: {}", 64 * row, entries.join(", "))?;
        }
        writeln!(f, "}}")
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.vector { "a vector of " } else { "" }, lower(self.lane))
    }
}

impl Display for Datum {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::DistanceTo(id) => write!(f, "fn{}", id.0),
        }
    }
}

fn lower(item: impl fmt::Debug) -> String {
    format!("{item:?}").to_lowercase()
}

impl Function {
    fn name_of(&self, value: Value) -> String {
        match (self.constant(value), self.ty(value).lane) {
            (None, _) => value.to_string(),
            (Some(bits), Lane::Bool) => (bits != 0).to_string(),
            (Some(bits), Lane::I32) => (bits as i32).to_string(),
            (Some(bits), Lane::I64) => (bits as i64).to_string(),
            (Some(bits), Lane::F32) => format!("{:?}", f32::from_bits(bits as u32)),
            (Some(bits), Lane::F64) => format!("{:?}", f64::from_bits(bits)),
        }
    }

    fn names(&self, values: impl IntoIterator<Item = Value>) -> String {
        values.into_iter().map(|value| self.name_of(value)).collect::<Vec<_>>().join(", ")
    }

    fn address(&self, access: &Access) -> String {
        let index =
            access.index.map(|(index, scale)| format!(" + {}*{scale}", self.name_of(index))).unwrap_or_default();
        let memory = if access.memory == Memory::Whole { String::new() } else { lower(access.memory) };
        let active = match access.active {
            Active::All => String::new(),
            Active::First(count) => format!(" first {count}"),
            Active::Where(mask) => format!(" where {}", self.name_of(mask)),
        };
        format!("{memory}[{}{index} + {}]{active}", self.name_of(access.base), access.offset)
    }

    fn expression(&self, op: &Op) -> String {
        let head = match op {
            Op::Load(access) => return self.address(access),
            Op::Unary(op, _) => lower(op),
            Op::Binary(op, ..) => lower(op),
            Op::Packed(op, ..) => lower(op),
            Op::DotAdd(packing, ..) => format!("dot_add.{}", packing.name()),
            Op::Compare(condition, ..) => lower(condition),
            Op::Horizontal(op, _) => format!("horizontal.{}", lower(op)),
            Op::Convert { signed, .. } => format!("convert.{}", if *signed { "signed" } else { "unsigned" }),
            Op::Extract(_, lane) => format!("extract.{lane}"),
            Op::Insert(.., lane) => format!("insert.{lane}"),
            Op::Shuffle(.., pattern) => format!("shuffle{:?}", &pattern[..self.lanes]),
            Op::FrameAddress(offset) => format!("frame + {offset}"),
            Op::DataAddress(position) => format!("data + {}", 8 * position),
            other => lower(other).split('(').next().unwrap_or_default().to_owned(),
        };
        format!("{head} {}", self.names(op.operands()))
    }

    fn write_block(&self, f: &mut Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        let pad = "  ".repeat(depth);
        let name = |value: &Value| self.name_of(*value);
        let carries = |carried: &[Carried]| -> String {
            carried
                .iter()
                .map(|c| format!(", {} = {} then {}", name(&c.value), name(&c.initial), name(&c.next)))
                .collect()
        };
        for statement in block {
            let (head, blocks) = match statement {
                Statement::Let(value) => {
                    let Type { lane, vector } = self.ty(*value);
                    let lanes = if vector { format!("x{}", self.lanes) } else { String::new() };
                    (format!("{}: {}{lanes} = {}", name(value), lower(lane), self.expression(self.op(*value))), vec![])
                }
                Statement::Store(access, value) => (format!("{} = {}", self.address(access), name(value)), vec![]),
                Statement::Prefetch(access) => (format!("prefetch {}", self.address(access)), vec![]),
                Statement::For { index, start, end, step, carried, body } => (
                    format!("for {} in {}..{} by {step}{}", name(index), name(start), name(end), carries(carried)),
                    vec![body],
                ),
                Statement::While { carried, test, condition, body } => {
                    (format!("while {}{}", name(condition), carries(carried)), vec![test, body])
                }
                Statement::If { condition, then, otherwise, merged } => {
                    let merge =
                        |m: &Merged| format!(", {} = {} else {}", name(&m.value), name(&m.then), name(&m.otherwise));
                    (
                        format!("if {}{}", name(condition), merged.iter().map(merge).collect::<String>()),
                        vec![then, otherwise],
                    )
                }
                Statement::Call { callee, arguments, result } => {
                    let callee = match callee {
                        Callee::Local(id) => format!("fn{}", id.0),
                        Callee::Address(address) => name(address),
                    };
                    (format!("{} = call {callee}({})", name(result), self.names(arguments.iter().copied())), vec![])
                }
                Statement::Return(value) => (format!("return {}", name(value)), vec![]),
            };
            write!(f, "{pad}{head}")?;
            for block in blocks.into_iter().filter(|block| !block.is_empty()) {
                writeln!(f, " {{")?;
                self.write_block(f, block, depth + 1)?;
                write!(f, "{pad}}}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
