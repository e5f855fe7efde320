//! The kernel IR: structured SSA over scalars and vectors, which both emitters take.
//!
//! Every vector of a function has the same number of lanes, whatever their type, so a vector of 64-bit lanes takes two
//! registers. No op traps; one given operands outside its stated range gives some value. [`verify`] lists the
//! invariants.

mod builder;
mod fold;
mod halves;
pub mod math;
mod packed;
mod print;
mod prune;
mod verify;

use std::ops::Range;

pub use builder::Builder;
use luffer_hlo::Packing;
use smallvec::SmallVec;
pub use verify::{verify, verify_stack};

use crate::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A position in the list of functions that are linked together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Narrower integers exist only in memory. Addresses are `I64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Bool,
    I32,
    I64,
    F32,
    F64,
}

impl Lane {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_64_bit(self) -> bool {
        matches!(self, Self::I64 | Self::F64)
    }

    pub fn scalar(self) -> Type {
        Type { lane: self, vector: false }
    }

    pub fn vector(self) -> Type {
        Type { lane: self, vector: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub lane: Lane,
    pub vector: bool,
}

impl Type {
    pub fn with_lane(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Integers and floats.
    Neg,
    /// This and the next five take floats.
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Truncate,
    RoundEven,
    /// Integers and `Bool`.
    Not,
    /// This and the next take scalar integers.
    Popcount,
    LeadingZeros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Floats; or scalar signed integers, whose division must neither be by zero nor overflow.
    Div,
    /// Scalar integers; never by zero.
    DivUnsigned,
    /// Signed integers; or floats, as IEEE 754's `minimum`: NaN wins, and -0 is below +0.
    Min,
    Max,
    MinUnsigned,
    MaxUnsigned,
    /// Floats: `if a < b { a } else { b }`, which is one instruction on x86.
    PickLess,
    /// Floats: `if a > b { a } else { b }`.
    PickGreater,
    /// This and the next two take any lane type, floats included.
    And,
    Or,
    Xor,
    /// Each lane shifts by its own count, which is below its width.
    Shl,
    ShrLogical,
    ShrArithmetic,
}

impl Binary {
    pub fn commutes(self) -> bool {
        use Binary::*;
        matches!(self, Add | Mul | Min | Max | MinUnsigned | MaxUnsigned | And | Or | Xor)
    }
}

/// An op on the narrower integers within each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packed {
    /// The sum of the two products of signed 16-bit halves.
    DotHalves,
    /// In each half, the saturated sum of its two products of an unsigned and a signed byte. Only x86 has it.
    DotPairs,
    /// Adds each half on its own.
    AddHalves,
}

/// Signed for integers. For floats, only `Ne` holds if an operand is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Eq,
    Ne,
    Lt,
    Le,
    LtUnsigned,
    LeUnsigned,
}

/// How a lane is kept in memory. The narrow integers load into an `I32` and store its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    I8,
    U8,
    I16,
    U16,
    /// Loads into an `F32`. Only all the adjacent lanes of a wide vector do.
    F16,
    /// As wide as the lane, which is not `Bool`.
    Whole,
}

impl Memory {
    /// What one lane takes in memory.
    pub fn bytes(self, lane: Lane) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::Whole if lane.is_64_bit() => 8,
            Self::Whole => 4,
        }
    }
}

/// The lanes that touch memory. A load gives zero in the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Active {
    All,
    /// Vectors only: at least one lane, and not all.
    First(u8),
    /// A `Bool` that is a vector exactly if the value is. Only AVX-512's vectors are stored this way, and only lanes of
    /// 32 or 64 bits are scattered.
    Where(Value),
}

/// The address `base + index * scale + offset`, of any alignment.
///
/// With a scalar (`I64`) index or none, a vector's lanes are adjacent. A vector (`I32`, signed) index gives each lane
/// its own address, and lanes store in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub base: Value,
    /// The scale is 1, 2, 4 or 8.
    pub index: Option<(Value, u8)>,
    pub offset: i32,
    pub memory: Memory,
    pub active: Active,
}

impl Access {
    pub fn at(base: Value, offset: i32) -> Self {
        Self { base, index: None, offset, memory: Memory::Whole, active: Active::All }
    }

    pub fn operands(&self) -> SmallVec<[Value; 3]> {
        let mask = if let Active::Where(mask) = self.active { Some(mask) } else { None };
        [Some(self.base), self.index.map(|(index, _)| index), mask].into_iter().flatten().collect()
    }
}

/// How a value is made. Operands are all scalars or all vectors, of one lane type, except where stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A parameter, or a value that a statement other than `Let` defines.
    Bound,
    /// The bits of every lane, zero-extended. Constants are in no block: emitters make them where they are needed.
    Constant(u64),
    /// The `I32` vector 0, 1, 2, …
    LaneNumbers,
    /// The address of the slot that starts at this byte of the function's frame.
    FrameAddress(u32),
    /// The address of this entry of the function's data.
    DataAddress(u32),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    /// `a * b + c`, rounded once. Only on targets that have it.
    Fma(Value, Value, Value),
    /// `(sum, a, b)`, as in HLO. Vectors only, on targets that have it; and for bytes, on every AArch64.
    DotAdd(Packing, Value, Value, Value),
    /// Vectors of `I32` only.
    Packed(Packed, Value, Value),
    /// From the bits of an f16 in each `I32` lane to `F32`, and back with rounding. Wide vectors only.
    WidenF16(Value),
    NarrowF16(Value),
    /// Integers or floats.
    Compare(Condition, Value, Value),
    /// `(condition, on_true, on_false)`, of any lane type. The condition may be a scalar when the others are vectors.
    Select(Value, Value, Value),
    /// Between two different number types; `signed` describes the integer side, or the source of two integers.
    /// Floats truncate to integers, and must be in range.
    Convert {
        value: Value,
        signed: bool,
    },
    /// Between the integer and the float of one width.
    Bitcast(Value),
    /// A scalar of any lane type in every lane.
    Splat(Value),
    /// One lane of a vector.
    Extract(Value, u8),
    /// `(vector, scalar, lane)`.
    Insert(Value, Value, u8),
    /// Lane `i` is lane `pattern[i]` of the two vectors laid end to end. 32-bit lanes only.
    Shuffle(Value, Value, [u8; 16]),
    /// Combines a vector's lanes into a scalar, by halves. Any commutative op that its lane type has.
    Horizontal(Binary, Value),
    Load(Access),
}

impl Op {
    pub fn operands(&self) -> SmallVec<[Value; 3]> {
        match *self {
            Self::Bound | Self::Constant(_) | Self::LaneNumbers | Self::FrameAddress(_) | Self::DataAddress(_) => {
                SmallVec::new()
            }
            Self::Unary(_, a)
            | Self::Convert { value: a, .. }
            | Self::Bitcast(a)
            | Self::WidenF16(a)
            | Self::NarrowF16(a)
            | Self::Splat(a)
            | Self::Extract(a, _)
            | Self::Horizontal(_, a) => SmallVec::from_slice(&[a]),
            Self::Binary(_, a, b)
            | Self::Compare(_, a, b)
            | Self::Packed(_, a, b)
            | Self::Insert(a, b, _)
            | Self::Shuffle(a, b, _) => SmallVec::from_slice(&[a, b]),
            Self::Fma(a, b, c) | Self::DotAdd(_, a, b, c) | Self::Select(a, b, c) => SmallVec::from_buf([a, b, c]),
            Self::Load(access) => access.operands(),
        }
    }
}

pub type Block = Vec<Statement>;

/// A loop variable. `value` starts as `initial` and becomes `next` after each iteration, all of a loop's at once.
/// After the loop it holds its last value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    pub value: Value,
    pub initial: Value,
    pub next: Value,
}

/// A result of an `If`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Merged {
    pub value: Value,
    pub then: Value,
    pub otherwise: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    Local(FunctionId),
    Address(Value),
}

/// Values defined in a block are not visible after it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// Computes the value here.
    Let(Value),
    Store(Access, Value),
    /// Hints that the cache line at the address will soon be read. The address need not be valid.
    Prefetch(Access),
    /// Runs `body` with the `I64` `index` at `start`, `start + step`, … while it is below `end`; perhaps never.
    For {
        index: Value,
        start: Value,
        end: Value,
        step: u32,
        carried: Vec<Carried>,
        body: Block,
    },
    /// Runs `test`, then `body` and again while `condition` holds. `body` sees the values of `test`.
    While {
        carried: Vec<Carried>,
        test: Block,
        condition: Value,
        body: Block,
    },
    If {
        condition: Value,
        then: Block,
        otherwise: Block,
        merged: Vec<Merged>,
    },
    /// A call in the C convention, with `I64` arguments and an `I32` result.
    Call {
        callee: Callee,
        arguments: Vec<Value>,
        result: Value,
    },
    /// Leaves the function with an `I32`. It ends its block.
    Return(Value),
}

/// A read-only 64-bit entry that is linked after a function's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    Integer(i64),
    /// The address of a function, less the address of this entry.
    DistanceTo(FunctionId),
}

/// A function in the C convention. It returns an `I32`: zero, if it runs off the end of its body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// The first values are the parameters: at most six, all `I64`.
    pub parameter_count: usize,
    /// The lanes in each vector: 4, 8 or 16. A function that has no vectors counts as one with 4.
    pub lanes: usize,
    /// The bytes of each piece of the frame, in order. Each starts at a multiple of [`SLOT_ALIGNMENT`].
    pub slots: Vec<Range<u32>>,
    pub data: Vec<Datum>,
    pub values: Vec<(Op, Type)>,
    pub body: Block,
}

/// A cache line, and the widest vector.
pub const SLOT_ALIGNMENT: u32 = 64;

impl Function {
    /// Whether its vectors are wider than Cranelift's.
    pub fn is_wide(&self) -> bool {
        self.lanes > Target::NARROW_LANES
    }

    /// The stack memory that it asks for. An emitter adds what it spills and saves.
    pub fn frame_bytes(&self) -> u32 {
        self.slots.last().map_or(0, |slot| slot.end.next_multiple_of(SLOT_ALIGNMENT))
    }

    /// The functions whose addresses its data give.
    pub fn addressed(&self) -> impl Iterator<Item = FunctionId> {
        self.data.iter().filter_map(|datum| if let Datum::DistanceTo(id) = *datum { Some(id) } else { None })
    }

    pub fn op(&self, value: Value) -> &Op {
        &self.values[value.index()].0
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value.index()].1
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Op::Constant(bits) = *self.op(value) { Some(bits) } else { None }
    }
}
