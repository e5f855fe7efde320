//! The instructions that the emitter knows, with their encodings as the processor manuals give them.

use crate::kernel::{Lane, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Legacy,
    Vex,
    Evex,
    /// VEX where the operands allow it, since it is shorter and AVX2 has it.
    Either,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    NP,
    P66,
    PF3,
    PF2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Map {
    Main,
    M0F,
    M38,
    M3A,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    W0,
    W1,
    /// W1 under EVEX, and W0 under VEX.
    WE,
}

/// How much memory the r/m operand may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// A vector, or under EVEX one lane to broadcast.
    Lanes,
    Vector,
    Half,
    Quarter,
    /// Four bytes, or eight if W is set.
    Scalar,
    Bytes(u8),
    /// It must be a register.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Immediate {
    Absent,
    I8,
    I32,
    /// Four bytes, or one if the opcode's second bit is set.
    Shortest,
}

/// What the stages need to know of an instruction's meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Other,
    Commutes,
    /// Copies its r/m operand.
    Move,
    Broadcast,
    /// `reg + vvvv * rm`, which has forms that overwrite a factor instead.
    Fused,
    SetsFlags,
    ReadsFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    pub scheme: Scheme,
    pub prefix: Prefix,
    pub map: Map,
    pub byte: u8,
    /// What the reg field holds, if it extends the opcode.
    pub digit: u8,
    pub width: Width,
    pub span: Span,
    pub immediate: Immediate,
    pub role: Role,
}

/// A condition on the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(pub u8);

impl Flags {
    pub const BELOW: Self = Self(2);
    pub const EQUAL: Self = Self(4);
    pub const ABOVE: Self = Self(7);
    pub const UNORDERED: Self = Self(10);
    pub const LESS: Self = Self(12);
    pub const GREATER: Self = Self(15);
}

impl std::ops::Not for Flags {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 1)
    }
}

impl Opcode {
    /// The form for `lane`, of an instruction whose forms differ in W alone.
    pub fn sized(self, lane: Lane) -> Self {
        if lane.is_64_bit() { Self { width: Width::W1, ..self } } else { self }
    }

    /// The `ps`, `pd`, `ss` or `sd` form of a `ps` instruction.
    pub fn float(self, ty: Type) -> Self {
        let (is_double, is_scalar) = (ty.lane.is_64_bit(), !ty.vector);
        let span = if is_scalar { Span::Scalar } else { self.span };
        if self.map != Map::M0F {
            return Self { byte: self.byte + u8::from(is_scalar), span, ..self.sized(ty.lane) };
        }
        let prefix =
            [Prefix::NP, Prefix::P66, Prefix::PF3, Prefix::PF2][2 * usize::from(is_scalar) + usize::from(is_double)];
        Self { prefix, span, width: if is_double { Width::WE } else { Width::W0 }, ..self }
    }

    /// The form of `cmovo` or `seto` for another condition.
    pub fn when(self, flags: Flags) -> Self {
        Self { byte: self.byte + flags.0, ..self }
    }

    /// The form of `vfmadd231` that computes `reg * vvvv + rm`.
    pub fn adding_rm(self) -> Self {
        Self { byte: self.byte - 0x10, ..self }
    }

    /// The form of `vfmadd231` that computes `reg * rm + vvvv`.
    pub fn adding_vvvv(self) -> Self {
        Self { byte: self.byte - 0x20, ..self }
    }

    pub fn lane_bytes(self) -> u8 {
        if self.width == Width::W0 { 4 } else { 8 }
    }

    /// The size of the memory operand, where vectors have `length` bytes.
    pub fn memory_bytes(self, length: u8) -> Option<u8> {
        Some(match self.span {
            Span::Lanes | Span::Vector => length,
            Span::Half => length / 2,
            Span::Quarter => length / 4,
            Span::Scalar => self.lane_bytes(),
            Span::Bytes(bytes) => bytes,
            Span::Never => return None,
        })
    }

    /// Whether AVX-512 can broadcast a lane of `bytes` from memory into the r/m operand.
    pub fn broadcasts(self, bytes: u8) -> bool {
        self.span == Span::Lanes && self.lane_bytes() == bytes
    }
}

/// A name is a mnemonic, then perhaps `_` and what tells it from another form.
macro_rules! opcodes {
    ($($name:ident: $scheme:ident $prefix:ident $map:ident $byte:literal $(/$digit:literal)? $width:ident
        $span:ident $(($bytes:literal))? $(+$immediate:ident)? $(=> $role:ident)?;)*) => {
        $(pub const $name: Opcode = Opcode {
            scheme: Scheme::$scheme,
            prefix: Prefix::$prefix,
            map: Map::$map,
            byte: $byte,
            digit: [$($digit,)? 0][0],
            width: Width::$width,
            span: Span::$span $(($bytes))?,
            immediate: [$(Immediate::$immediate,)? Immediate::Absent][0],
            role: [$(Role::$role,)? Role::Other][0],
        };)*

        #[cfg(test)]
        pub const ALL: &[(&str, Opcode)] = &[$((stringify!($name), $name)),*];
    };
}

opcodes! {
    // General registers.
    MOV:              Legacy NP  Main 0x8b   W0 Scalar => Move;
    MOV_STORE:        Legacy NP  Main 0x89   W0 Scalar;
    MOV_STORE8:       Legacy NP  Main 0x88   W0 Bytes(1);
    MOV_STORE16:      Legacy P66 Main 0x89   W0 Bytes(2);
    MOV_IMMEDIATE:    Legacy NP  Main 0xc7/0 W0 Scalar +I32;
    MOVSX_8:          Legacy NP  M0F  0xbe   W0 Bytes(1);
    MOVSX_16:         Legacy NP  M0F  0xbf   W0 Bytes(2);
    MOVSXD:           Legacy NP  Main 0x63   W1 Bytes(4);
    MOVZX_8:          Legacy NP  M0F  0xb6   W0 Bytes(1);
    MOVZX_16:         Legacy NP  M0F  0xb7   W0 Bytes(2);
    XCHG:             Legacy NP  Main 0x87   W1 Never;
    LEA:              Legacy NP  Main 0x8d   W0 Scalar;
    ADD:              Legacy NP  Main 0x03   W0 Scalar => Commutes;
    SUB:              Legacy NP  Main 0x2b   W0 Scalar;
    SUB_IMMEDIATE:    Legacy NP  Main 0x81/5 W0 Scalar +Shortest;
    IMUL:             Legacy NP  M0F  0xaf   W0 Scalar => Commutes;
    IMUL_IMMEDIATE:   Legacy NP  Main 0x69   W0 Scalar +Shortest;
    AND:              Legacy NP  Main 0x23   W0 Scalar => Commutes;
    AND_IMMEDIATE:    Legacy NP  Main 0x81/4 W0 Scalar +Shortest;
    OR:               Legacy NP  Main 0x0b   W0 Scalar => Commutes;
    OR_IMMEDIATE:     Legacy NP  Main 0x81/1 W0 Scalar +Shortest;
    XOR:              Legacy NP  Main 0x33   W0 Scalar => Commutes;
    XOR_IMMEDIATE:    Legacy NP  Main 0x81/6 W0 Scalar +Shortest;
    NEG:              Legacy NP  Main 0xf7/3 W0 Scalar;
    SHL:              Legacy NP  Main 0xc1/4 W0 Scalar +I8;
    SHR:              Legacy NP  Main 0xc1/5 W0 Scalar +I8;
    SAR:              Legacy NP  Main 0xc1/7 W0 Scalar +I8;
    SHLX:             Vex    P66 M38  0xf7   W0 Scalar;
    SHRX:             Vex    PF2 M38  0xf7   W0 Scalar;
    SARX:             Vex    PF3 M38  0xf7   W0 Scalar;
    POPCNT:           Legacy PF3 M0F  0xb8   W0 Scalar;
    LZCNT:            Legacy PF3 M0F  0xbd   W0 Scalar;
    CMP:              Legacy NP  Main 0x3b   W0 Scalar => SetsFlags;
    CMP_IMMEDIATE:    Legacy NP  Main 0x81/7 W0 Scalar +Shortest => SetsFlags;
    CMOVO:            Legacy NP  M0F  0x40   W0 Scalar => ReadsFlags;
    SETO:             Legacy NP  M0F  0x90   W0 Bytes(1) => ReadsFlags;
    PREFETCHT0:       Legacy NP  M0F  0x18/1 W0 Bytes(1);

    // Mask registers.
    KMOVW:            Vex    NP  M0F  0x90   W0 Bytes(2);
    KMOVW_STORE:      Vex    NP  M0F  0x91   W0 Bytes(2);
    KMOVW_IN:         Vex    NP  M0F  0x92   W0 Never;
    KMOVW_OUT:        Vex    NP  M0F  0x93   W0 Never;
    KANDW:            Vex    NP  M0F  0x41   W0 Never;
    KANDNW:           Vex    NP  M0F  0x42   W0 Never;
    KORW:             Vex    NP  M0F  0x45   W0 Never;
    KXORW:            Vex    NP  M0F  0x47   W0 Never;
    KNOTW:            Vex    NP  M0F  0x44   W0 Never;
    KUNPCKBW:         Vex    P66 M0F  0x4b   W0 Never;
    KSHIFTRW:         Vex    P66 M3A  0x30   W1 Never +I8;

    // Moves.
    VMOVUPS:          Either NP  M0F  0x10   W0 Vector => Move;
    VMOVUPS_STORE:    Either NP  M0F  0x11   W0 Vector;
    VMOVD:            Either P66 M0F  0x6e   W0 Scalar => Move;
    VMOVD_OUT:        Either P66 M0F  0x7e   W0 Scalar;
    VMOVMSKPS:        Vex    NP  M0F  0x50   W0 Never;
    VMASKMOVPS:       Vex    P66 M38  0x2c   W0 Vector;
    VMASKMOVPD:       Vex    P66 M38  0x2d   W0 Vector;
    VGATHERDPS:       Either P66 M38  0x92   W0 Scalar;
    VSCATTERDPS:      Evex   P66 M38  0xa2   W0 Scalar;
    VPBROADCASTD:     Either P66 M38  0x58   W0 Scalar => Broadcast;
    VPBROADCASTQ:     Either P66 M38  0x59   WE Scalar => Broadcast;
    VPEXTRB:          Either P66 M3A  0x14   W0 Bytes(1) +I8;
    VPEXTRW:          Either P66 M3A  0x15   W0 Bytes(2) +I8;
    VPEXTRD:          Either P66 M3A  0x16   W0 Scalar +I8;
    VEXTRACTF128:     Either P66 M3A  0x19   W0 Bytes(16) +I8;
    VEXTRACTF64X4:    Evex   P66 M3A  0x1b   W1 Bytes(32) +I8;
    VINSERTF128:      Either P66 M3A  0x18   W0 Bytes(16) +I8;
    VINSERTF64X4:     Evex   P66 M3A  0x1a   W1 Bytes(32) +I8;

    // Shuffles and blends.
    VPSHUFB:          Either P66 M38  0x00   W0 Vector;
    VPSHUFD:          Either P66 M0F  0x70   W0 Lanes +I8;
    VSHUFPS:          Either NP  M0F  0xc6   W0 Lanes +I8;
    VUNPCKLPS:        Either NP  M0F  0x14   W0 Lanes;
    VUNPCKHPS:        Either NP  M0F  0x15   W0 Lanes;
    VPERM2F128:       Vex    P66 M3A  0x06   W0 Vector +I8;
    VSHUFF32X4:       Evex   P66 M3A  0x23   W0 Lanes +I8;
    VPERMPS:          Either P66 M38  0x16   W0 Lanes;
    VPERMT2PS:        Evex   P66 M38  0x7f   W0 Lanes;
    VPBLENDD:         Vex    P66 M3A  0x02   W0 Vector +I8;
    VBLENDVPS:        Vex    P66 M3A  0x4a   W0 Vector +I8;
    VBLENDVPD:        Vex    P66 M3A  0x4b   W0 Vector +I8;
    VBLENDMPS:        Evex   P66 M38  0x65   W0 Lanes;

    // Floats.
    VADDPS:           Either NP  M0F  0x58   W0 Lanes => Commutes;
    VSUBPS:           Either NP  M0F  0x5c   W0 Lanes;
    VMULPS:           Either NP  M0F  0x59   W0 Lanes => Commutes;
    VDIVPS:           Either NP  M0F  0x5e   W0 Lanes;
    VMINPS:           Either NP  M0F  0x5d   W0 Lanes;
    VMAXPS:           Either NP  M0F  0x5f   W0 Lanes;
    VSQRTPS:          Either NP  M0F  0x51   W0 Lanes;
    VANDPS:           Either NP  M0F  0x54   W0 Lanes => Commutes;
    VORPS:            Either NP  M0F  0x56   W0 Lanes => Commutes;
    VXORPS:           Either NP  M0F  0x57   W0 Lanes => Commutes;
    VFMADD231PS:      Either P66 M38  0xb8   W0 Lanes => Fused;
    VRANGEPS:         Evex   P66 M3A  0x50   W0 Lanes +I8;
    VROUNDPS:         Either P66 M3A  0x08   W0 Lanes +I8;
    VROUNDPD:         Either P66 M3A  0x09   WE Lanes +I8;
    VROUNDSS:         Either P66 M3A  0x0a   W0 Scalar +I8;
    VROUNDSD:         Either P66 M3A  0x0b   WE Scalar +I8;
    VCMPPS:           Either NP  M0F  0xc2   W0 Lanes +I8;
    VUCOMISS:         Either NP  M0F  0x2e   W0 Scalar => SetsFlags;
    VUCOMISD:         Either P66 M0F  0x2e   WE Scalar => SetsFlags;

    // Integer lanes.
    VPADDD:           Either P66 M0F  0xfe   W0 Lanes => Commutes;
    VPADDQ:           Either P66 M0F  0xd4   WE Lanes => Commutes;
    VPSUBD:           Either P66 M0F  0xfa   W0 Lanes;
    VPSUBQ:           Either P66 M0F  0xfb   WE Lanes;
    VPMULLD:          Either P66 M38  0x40   W0 Lanes => Commutes;
    VPMULUDQ:         Either P66 M0F  0xf4   WE Lanes => Commutes;
    VPMINSD:          Either P66 M38  0x39   W0 Lanes => Commutes;
    VPMAXSD:          Either P66 M38  0x3d   W0 Lanes => Commutes;
    VPMINUD:          Either P66 M38  0x3b   W0 Lanes => Commutes;
    VPMAXUD:          Either P66 M38  0x3f   W0 Lanes => Commutes;
    VPAND:            Either P66 M0F  0xdb   W0 Lanes => Commutes;
    VPOR:             Either P66 M0F  0xeb   W0 Lanes => Commutes;
    VPXOR:            Either P66 M0F  0xef   W0 Lanes => Commutes;
    VPSLLVD:          Either P66 M38  0x47   W0 Lanes;
    VPSRLVD:          Either P66 M38  0x45   W0 Lanes;
    VPSRAVD:          Either P66 M38  0x46   W0 Lanes;
    VPSLLD:           Either P66 M0F  0x72/6 W0 Never +I8;
    VPSRLD:           Either P66 M0F  0x72/2 W0 Never +I8;
    VPSRAD:           Either P66 M0F  0x72/4 W0 Never +I8;
    VPSLLQ:           Either P66 M0F  0x73/6 WE Never +I8;
    VPSRLQ:           Either P66 M0F  0x73/2 WE Never +I8;
    VPSRAQ:           Evex   P66 M0F  0x72/4 W1 Never +I8;
    VPROLD:           Evex   P66 M0F  0x72/1 W0 Lanes +I8;
    VPDPBUSD:         Either P66 M38  0x50   W0 Lanes;
    VPDPWSSD:         Either P66 M38  0x52   W0 Lanes;
    VPMADDUBSW:       Either P66 M38  0x04   W0 Vector;
    VPADDW:           Either P66 M0F  0xfd   W0 Vector => Commutes;
    VPMADDWD:         Either P66 M0F  0xf5   W0 Vector => Commutes;
    VPCMPD:           Evex   P66 M3A  0x1f   W0 Lanes +I8;
    VPCMPUD:          Evex   P66 M3A  0x1e   W0 Lanes +I8;
    VPCMPEQD:         Vex    P66 M0F  0x76   W0 Vector => Commutes;
    VPCMPEQQ:         Vex    P66 M38  0x29   W0 Vector => Commutes;
    VPCMPGTD:         Vex    P66 M0F  0x66   W0 Vector;
    VPCMPGTQ:         Vex    P66 M38  0x37   W0 Vector;

    // Conversions.
    VPMOVSXBD:        Either P66 M38  0x21   W0 Quarter;
    VPMOVZXBD:        Either P66 M38  0x31   W0 Quarter;
    VPMOVSXWD:        Either P66 M38  0x23   W0 Half;
    VPMOVZXWD:        Either P66 M38  0x33   W0 Half;
    VPMOVSXDQ:        Either P66 M38  0x25   W0 Half;
    VPMOVZXDQ:        Either P66 M38  0x35   W0 Half;
    VPMOVDB:          Evex   PF3 M38  0x31   W0 Quarter;
    VPMOVDW:          Evex   PF3 M38  0x33   W0 Half;
    VCVTSI2SS:        Either PF3 M0F  0x2a   W0 Scalar;
    VCVTSI2SD:        Either PF2 M0F  0x2a   W0 Scalar;
    VCVTTSS2SI:       Either PF3 M0F  0x2c   W0 Bytes(4);
    VCVTTSD2SI:       Either PF2 M0F  0x2c   W0 Bytes(8);
    VCVTSS2SD:        Either PF3 M0F  0x5a   W0 Scalar;
    VCVTSD2SS:        Either PF2 M0F  0x5a   WE Scalar;
    VCVTPH2PS:        Either P66 M38  0x13   W0 Half;
    VCVTPS2PH:        Either P66 M3A  0x1d   W0 Half +I8;
    VCVTPS2PD:        Either NP  M0F  0x5a   W0 Half;
    VCVTPD2PS:        Either P66 M0F  0x5a   WE Lanes;
    VCVTDQ2PS:        Either NP  M0F  0x5b   W0 Lanes;
    VCVTDQ2PD:        Either PF3 M0F  0xe6   W0 Half;
    VCVTQQ2PS:        Evex   NP  M0F  0x5b   W1 Lanes;
    VCVTQQ2PD:        Evex   PF3 M0F  0xe6   W1 Lanes;
    VCVTUDQ2PS:       Evex   PF2 M0F  0x7a   W0 Lanes;
    VCVTUDQ2PD:       Evex   PF3 M0F  0x7a   W0 Half;
    VCVTUQQ2PS:       Evex   PF2 M0F  0x7a   W1 Lanes;
    VCVTUQQ2PD:       Evex   PF3 M0F  0x7a   W1 Lanes;
    VCVTTPS2DQ:       Either PF3 M0F  0x5b   W0 Lanes;
    VCVTTPD2DQ:       Either P66 M0F  0xe6   WE Lanes;
    VCVTTPS2QQ:       Evex   P66 M0F  0x7a   W0 Half;
    VCVTTPD2QQ:       Evex   P66 M0F  0x7a   W1 Lanes;
    VCVTTPS2UDQ:      Evex   NP  M0F  0x78   W0 Lanes;
    VCVTTPD2UDQ:      Evex   NP  M0F  0x78   W1 Lanes;
    VCVTTPS2UQQ:      Evex   P66 M0F  0x78   W0 Half;
    VCVTTPD2UQQ:      Evex   P66 M0F  0x78   W1 Lanes;
}
