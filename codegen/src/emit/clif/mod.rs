//! The Cranelift emitter, which takes every op of the kernel IR on every target, at 128 bits.
//!
//! Values arrive shared and hoisted, so this writes SSA blocks directly and Cranelift's own optimiser stays off.
//!
//! | Kernel type | Cranelift values |
//! |---|---|
//! | Scalar `Bool` | An `i8`, 0 or 1 |
//! | Vector of `Bool` | An `i32x4` whose lanes are all zeros or all ones |
//! | Vector of 64-bit lanes | Two *parts*, each an `i64x2` or `f64x2` |

mod arithmetic;
mod constants;
mod control;
mod convert;
mod lanes;
mod memory;
mod prefetch;

use std::sync::OnceLock;

use cranelift::prelude::{Configurable, InstBuilder, MemFlagsData, isa, settings, types};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::{Context, FinalizedRelocTarget, ir};
use luffer_hlo::Result;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use target_lexicon::Triple;

use super::{Emitted, Reference, Referent, internal};
use crate::kernel::{Function, FunctionId, Lane, Op, Type, Value};
use crate::{Level, Target};

const LANES: usize = Target::NARROW_LANES;

/// A function as Cranelift receives it.
pub(super) fn text(function: &Function, target: Target) -> String {
    let mut translated = ir::Function::new();
    control::translate(function, target, &mut translated);
    translated.to_string()
}

pub(super) fn compile(context: &mut Context, function: &Function, target: Target) -> Result<Emitted> {
    context.clear();
    control::translate(function, target, &mut context.func);
    context
        .compile(&**isa(target.level()), &mut Default::default())
        .map_err(|error| internal(format_args!("{:?}", error.inner)))?;
    let buffer = &context.compiled_code().expect("it has just been compiled").buffer;
    let references = buffer.relocs().iter().map(|relocation| match relocation.target {
        FinalizedRelocTarget::ExternalName(ir::ExternalName::User(name)) => Ok(Reference {
            offset: relocation.offset as usize,
            kind: relocation.kind,
            addend: relocation.addend,
            to: Referent::named(&context.func.params.user_named_funcs()[name]),
        }),
        ref other => Err(internal(format_args!("Cranelift's code refers to {other:?}"))),
    });
    // Only the final return has a source location. A function that loops for ever has none.
    let instructions = buffer.get_srclocs_sorted().last().map_or(buffer.total_size(), |location| location.end) as usize;
    // Above the frame are the frame pointer and the return address.
    let stack_bytes = buffer.frame_layout().expect("a function has a frame").frame_to_fp_offset as usize + 16;
    let mut bytes = buffer.data().to_vec();
    for trap in buffer.traps().iter().filter(|trap| trap.code == prefetch::MARK) {
        prefetch::patch(&mut bytes[trap.offset as usize..], target)?;
    }
    Ok(Emitted { bytes, instructions, references: references.collect::<Result<_>>()?, stack_bytes })
}

/// Cranelift knows both kinds as functions: `u0:N` is function `N`, and `u1:0` the data.
impl Referent {
    fn name(self) -> ir::UserExternalName {
        match self {
            Self::Function(id) => ir::UserExternalName::new(0, id.0),
            Self::Data => ir::UserExternalName::new(1, 0),
        }
    }

    fn named(name: &ir::UserExternalName) -> Self {
        if *name == Self::Data.name() { Self::Data } else { Self::Function(FunctionId(name.index)) }
    }
}

/// Cranelift's back end for a level, which is set up once.
pub(crate) fn isa(level: Level) -> &'static isa::OwnedTargetIsa {
    static BACK_ENDS: [OnceLock<isa::OwnedTargetIsa>; Level::ALL.len()] = [const { OnceLock::new() }; _];
    BACK_ENDS[level as usize].get_or_init(|| {
        let mut flags = settings::builder();
        for (name, value) in [
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).expect("Cranelift has this setting");
        }
        // Cranelift's `x86-64-v3` leaves out AVX itself.
        let (triple, features): (_, &[_]) = match level {
            Level::Baseline => ("x86_64-unknown-linux-gnu", &["x86-64-v2"]),
            Level::Avx2 => ("x86_64-unknown-linux-gnu", &["x86-64-v3", "has_avx"]),
            Level::Avx2Vnni => ("x86_64-unknown-linux-gnu", &["x86-64-v3", "has_avx", "has_avx_vnni"]),
            Level::Avx512 => ("x86_64-unknown-linux-gnu", &["x86-64-v4", "has_avx", "has_avx512f"]),
            Level::Avx512Vnni => {
                ("x86_64-unknown-linux-gnu", &["x86-64-v4", "has_avx", "has_avx512f", "has_avx512vnni"])
            }
            Level::Neon => ("aarch64-unknown-linux-gnu", &[]),
            Level::NeonDotProd => ("aarch64-unknown-linux-gnu", &["has_dotprod"]),
            Level::NeonI8mm => ("aarch64-unknown-linux-gnu", &["has_dotprod", "has_i8mm"]),
        };
        let triple: Triple = triple.parse().expect("the triple is well formed");
        let mut builder = isa::lookup(triple).expect("Cranelift is built with both back ends");
        features.iter().for_each(|feature| builder.enable(feature).expect("Cranelift has this feature"));
        builder.finish(settings::Flags::new(flags)).expect("the settings agree")
    })
}

/// The one or two Cranelift values that hold a kernel value.
type Parts = SmallVec<[ir::Value; 2]>;

struct Translator<'a> {
    function: &'a Function,
    is_x86: bool,
    is_sse: bool,
    cursor: FuncCursor<'a>,
    /// Indexed by kernel value.
    parts: Vec<Parts>,
    /// Takes the function's result.
    exit: ir::Block,
    /// The start of the frame, if the function has one.
    frame: Option<ir::Value>,
    /// Eight zero bytes, which inactive lanes load.
    zeros: Option<ir::StackSlot>,
    /// `base + index * scale`, for each block that has computed it.
    addresses: FxHashMap<(ir::Block, Value, Value, u8), ir::Value>,
    /// The branch into the loop at hand, if no other is inside that.
    preheader: Option<ir::Inst>,
    /// Those that are shared, by the block that makes them.
    constants: FxHashMap<(ir::Block, ir::Type, u128), ir::Value>,
    imports: FxHashMap<Referent, ir::FuncRef>,
}

/// The Cranelift type of each part of a value, and how many there are.
fn part_type(ty: Type) -> (ir::Type, usize) {
    match (ty.lane, ty.vector) {
        (Lane::Bool, false) => (types::I8, 1),
        (Lane::I32, false) => (types::I32, 1),
        (Lane::I64, false) => (types::I64, 1),
        (Lane::F32, false) => (types::F32, 1),
        (Lane::F64, false) => (types::F64, 1),
        (Lane::Bool | Lane::I32, true) => (types::I32X4, 1),
        (Lane::F32, true) => (types::F32X4, 1),
        (Lane::I64, true) => (types::I64X2, 2),
        (Lane::F64, true) => (types::F64X2, 2),
    }
}

impl<'a> Translator<'a> {
    fn ins(&mut self) -> ir::InsertBuilder<'_, &mut FuncCursor<'a>> {
        self.cursor.ins()
    }

    fn type_of(&self, part: ir::Value) -> ir::Type {
        self.cursor.func.dfg.value_type(part)
    }

    fn get(&mut self, value: Value) -> Parts {
        match self.function.constant(value) {
            Some(bits) => self.constant(self.function.ty(value), bits),
            None => self.parts[value.index()].clone(),
        }
    }

    /// A value that has one part.
    fn single(&mut self, value: Value) -> ir::Value {
        self.get(value)[0]
    }

    fn bitcast(&mut self, part: ir::Value, ty: ir::Type) -> ir::Value {
        if self.type_of(part) == ty {
            return part;
        }
        self.ins().bitcast(ty, MemFlagsData::new().with_endianness(ir::Endianness::Little), part)
    }

    /// Applies `f` to the corresponding parts of the operands.
    fn each_part<const N: usize>(
        &mut self,
        operands: [Value; N],
        mut f: impl FnMut(&mut Self, [ir::Value; N]) -> ir::Value,
    ) -> Parts {
        let operands = operands.map(|operand| self.get(operand));
        (0..operands[0].len()).map(|part| f(self, std::array::from_fn(|operand| operands[operand][part]))).collect()
    }

    fn compute(&mut self, value: Value) -> Parts {
        let ty = self.function.ty(value);
        match *self.function.op(value) {
            Op::Bound | Op::Constant(_) => self.get(value),
            Op::LaneNumbers => smallvec![self.literal(types::I32X4, 1 << 32 | 2 << 64 | 3 << 96)],
            Op::FrameAddress(offset) => {
                let frame = self.frame();
                smallvec![self.ins().iadd_imm_u(frame, i64::from(offset))]
            }
            Op::DataAddress(position) => {
                let data = self.import(Referent::Data, 0);
                let start = self.ins().func_addr(types::I64, data);
                smallvec![self.ins().iadd_imm_u(start, 8 * i64::from(position))]
            }
            Op::Unary(op, a) => self.each_part([a], |this, [a]| this.unary(op, a)),
            Op::Binary(op, a, b) => self.binary(op, a, b),
            Op::Fma(a, b, c) => self.each_part([a, b, c], |this, [a, b, c]| this.ins().fma(a, b, c)),
            Op::DotAdd(packing, sum, a, b) => self.each_part([sum, a, b], |this, parts| this.dot_bytes(packing, parts)),
            Op::Packed(op, a, b) => self.each_part([a, b], |this, parts| this.packed(op, parts)),
            Op::WidenF16(_) | Op::NarrowF16(_) => unreachable!("only wide vectors convert f16"),
            Op::Compare(condition, a, b) => smallvec![self.compare(condition, a, b)],
            Op::Select(condition, on_true, on_false) => self.select(condition, on_true, on_false),
            Op::Convert { value, signed } => self.convert(value, ty, signed),
            Op::Bitcast(a) => self.each_part([a], |this, [a]| this.bitcast(a, part_type(ty).0)),
            Op::Splat(scalar) => {
                let scalar = self.single(scalar);
                self.splat(scalar, ty)
            }
            Op::Extract(vector, lane) => {
                let vector = self.get(vector);
                let scalar = self.extract(&vector, lane.into());
                smallvec![self.lane_to_scalar(scalar, ty)]
            }
            Op::Insert(vector, scalar, lane) => {
                let (mut vector, scalar) = (self.get(vector), self.single(scalar));
                self.insert(&mut vector, scalar, lane.into());
                vector
            }
            Op::Shuffle(a, b, [p, q, r, s, ..]) => {
                self.each_part([a, b], |this, [a, b]| this.shuffle(a, b, [p, q, r, s]))
            }
            Op::Horizontal(op, vector) => smallvec![self.horizontal(op, vector)],
            Op::Load(access) => self.load(&access, ty),
        }
    }
}
