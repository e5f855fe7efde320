//! The tables of TFLite's schema that the reader uses.

use bytes::Bytes;
use luffer_hlo::{ElementType, Result, Shape, Tensor, ensure, invalid, unsupported};

use super::flatbuffer::Table;
use super::{names, sparse};
use crate::budget::Budget;
use crate::helpers::{check_limit, sizes};
use crate::{Dimension, TensorType, file};

/// What each table takes from the budget when it is read. Offsets may share a table, and a subgraph may be called often.
pub const TABLE_BYTES: usize = 2048;

pub struct Model {
    pub file: Bytes,
    root: Table,
}

/// Names, and the tensors that have them.
pub type Ports = Vec<(String, i64)>;

pub struct Entry {
    pub name: String,
    pub subgraph: i64,
    pub inputs: Ports,
    pub outputs: Ports,
}

pub struct Subgraph(Table);

/// `real = scale * (code - zero)`, with one scale and zero, or with one for each position along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub scales: Vec<f32>,
    pub zeros: Vec<i64>,
    pub axis: usize,
}

/// What a model says of a tensor.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub name: String,
    /// `None` for strings and for handles.
    pub element: Option<ElementType>,
    pub dims: Vec<i64>,
    pub quantization: Option<Quantization>,
    /// It is a recurrent op's state, which lasts from run to run.
    pub is_state: bool,
    table: Table,
}

/// An operator as its lowering sees it.
#[derive(Clone, Debug, Default)]
pub struct Operator {
    pub(super) options: Table,
    /// `None` for one that is left out.
    pub(super) inputs: Vec<Option<Spec>>,
    pub(super) outputs: Vec<Spec>,
}

pub enum Code {
    Builtin(&'static str),
    /// With its options.
    Custom(String, Bytes),
}

/// An operator in its subgraph.
pub struct Step {
    pub code: Code,
    pub inputs: Vec<i64>,
    pub outputs: Vec<i64>,
    pub operator: Operator,
}

fn element_type(code: u8) -> Result<Option<ElementType>> {
    use ElementType::*;
    const FROM_0: [ElementType; 5] = [F32, F16, I32, U8, I64];
    const FROM_6: [ElementType; 7] = [Bool, I16, C64, I8, F64, C128, U64];
    const FROM_15: [ElementType; 8] = [U32, U16, I4, Bf16, I2, U4, F8E4M3Fn, F8E5M2];
    match usize::from(code) {
        code @ 0..=4 => Ok(Some(FROM_0[code])),
        5 | 13 | 14 => Ok(None),
        code @ 6..=12 => Ok(Some(FROM_6[code - 6])),
        code @ 15..=22 => Ok(Some(FROM_15[code - 15])),
        _ => Err(unsupported!("tensors of type {code} are not supported")),
    }
}

impl Model {
    pub fn new(file: Bytes) -> Result<Self> {
        ensure!(file.get(4..8) == Some(b"TFL3"), "not a TFLite model: it lacks the mark TFL3");
        Ok(Self { root: Table::at(&file, 0)?, file })
    }

    pub fn subgraph(&self, index: i64) -> Result<Subgraph> {
        self.root.entry(2, "subgraph", index).map(Subgraph)
    }

    /// Their ports are in the order of their names.
    pub fn signatures(&self, budget: &mut Budget) -> Result<Vec<Entry>> {
        let mut signatures = Vec::new();
        for table in self.root.tables(7)? {
            let mut lists = [Ports::new(), Ports::new()];
            for (field, ports) in lists.iter_mut().enumerate() {
                for port in table.tables(field)? {
                    budget.spend(TABLE_BYTES + ports.push_mut((port.text(0)?, port.int(1)?)).0.len())?;
                }
                ports.sort();
            }
            let [inputs, outputs] = lists;
            let name = table.text(2)?;
            budget.spend(TABLE_BYTES + name.len())?;
            signatures.push(Entry { name, subgraph: table.int(4)?, inputs, outputs });
        }
        Ok(signatures)
    }

    /// The first subgraph, with its tensors' own names, for a model without signatures.
    pub fn unnamed_entry(&self, budget: &mut Budget) -> Result<Entry> {
        let subgraph = self.subgraph(0)?;
        let mut named = |tensors: Vec<i64>| -> Result<Ports> {
            tensors.into_iter().map(|index| Ok((subgraph.spec(index, budget)?.name, index))).collect()
        };
        Ok(Entry {
            name: String::new(),
            subgraph: 0,
            inputs: named(subgraph.inputs()?)?,
            outputs: named(subgraph.outputs()?)?,
        })
    }

    pub fn step(&self, subgraph: &Subgraph, index: usize, budget: &mut Budget) -> Result<Step> {
        let table = subgraph.0.entry(3, "operator", index as i64)?;
        let codes = self.root.entry(1, "operator code", table.int(0)?)?;
        // The first field holds only the codes below 128.
        let number = codes.int(3)?.max(codes.get::<i8>(0)?.into());
        let code = match usize::try_from(number).ok().and_then(names::builtin) {
            Some("CUSTOM") => Code::Custom(codes.text(1)?, table.bytes(5)?),
            Some(name) => Code::Builtin(name),
            None => Code::Custom(format!("builtin operator {number}"), Bytes::new()),
        };
        let (inputs, outputs) = (table.ints(1)?, table.ints(2)?);
        budget.spend(TABLE_BYTES * (1 + inputs.len()) + codes.bytes(1)?.len())?;
        let mut operator =
            Operator { options: table.table(if table.has(12) { 12 } else { 4 })?, ..Operator::default() };
        for &input in &inputs {
            operator.inputs.push((input != -1).then(|| subgraph.spec(input, budget)).transpose()?);
        }
        operator.outputs = outputs.iter().map(|&output| subgraph.spec(output, budget)).collect::<Result<_>>()?;
        Ok(Step { code, inputs, outputs, operator })
    }

    /// The value of a tensor that is a constant.
    pub fn constant(&self, spec: &Spec, budget: &mut Budget) -> Result<Tensor> {
        if spec.table.int(10)? != 0 {
            return Err(unsupported!("its data is in another file, which is not supported"));
        }
        let buffer = self.root.entry(4, "buffer", spec.table.int(2)?)?;
        let shape = spec.shape()?;
        // A model of over 2 GiB has its data after the flatbuffer.
        let mut bytes = match (buffer.get::<u64>(1)? as usize, buffer.get::<u64>(2)? as usize) {
            (0 | 1, _) => buffer.bytes(0)?,
            (start, size) => {
                let data = self.file.get(start..).and_then(|rest| rest.get(..size));
                self.file.slice_ref(data.ok_or_else(|| invalid!("truncated: its data lies beyond the file"))?)
            }
        };
        ensure!(!bytes.is_empty() || shape.count() == 0 || spec.table.has(6), "nothing gives it a value");
        let (element, bits) = (shape.element, shape.element.bits());
        if bits < 8 {
            budget.spend(8 * bytes.len())?;
            let unpack = |byte: u8| (0..8).step_by(bits).map(move |shift| element.stored_byte(byte >> shift));
            bytes = match element {
                ElementType::Bool => bytes.iter().map(|&byte| u8::from(byte != 0)).collect(),
                _ => bytes.iter().copied().flat_map(unpack).collect(),
            };
        }
        if spec.table.has(6) {
            budget.spend(shape.bytes())?;
            return sparse::densify(shape, &spec.table.table(6)?, &bytes, budget);
        }
        bytes.truncate(shape.bytes());
        file::tensor(shape, bytes)
    }
}

impl Subgraph {
    pub fn inputs(&self) -> Result<Vec<i64>> {
        self.0.ints(1)
    }

    pub fn outputs(&self) -> Result<Vec<i64>> {
        self.0.ints(2)
    }

    pub fn step_count(&self) -> Result<usize> {
        self.0.count(3)
    }

    pub fn spec(&self, index: i64, budget: &mut Budget) -> Result<Spec> {
        let table = self.0.entry(0, "tensor", index)?;
        let name = table.text(3)?;
        let element = element_type(table.get(1)?)?;
        check_limit("a rank", table.count(0)?.max(table.count(7)?), Shape::MAX_RANK)?;
        let quantization = quantization(&table.table(4)?).map_err(|error| error.at(format_args!("tensor '{name}'")))?;
        budget.spend(TABLE_BYTES + name.len() + 12 * table.table(4)?.count(2)?)?;
        let quantization = quantization.filter(|_| element.is_some_and(ElementType::is_integer));
        Ok(Spec { name, element, dims: table.ints(0)?, quantization, is_state: table.flag(5)?, table })
    }
}

fn quantization(table: &Table) -> Result<Option<Quantization>> {
    if table.flag(4)? {
        return Err(unsupported!("its quantization is custom or by blocks, which is not supported"));
    }
    let scales: Vec<f32> = table.list(2)?;
    if scales.iter().all(|&scale| scale == 0.0) {
        return Ok(None);
    }
    let mut zeros: Vec<i64> = table.list(3)?;
    ensure!(
        zeros.len() <= 1 || zeros.len() == scales.len(),
        "expected {} zero points, found {}",
        scales.len(),
        zeros.len()
    );
    ensure!(scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0), "a scale is negative or not finite");
    ensure!(zeros.iter().all(|&zero| i32::try_from(zero).is_ok()), "a zero point does not fit 32 bits");
    zeros.resize(scales.len(), zeros.first().copied().unwrap_or(0));
    Ok(Some(Quantization { scales, zeros, axis: table.get::<u32>(6)? as usize }))
}

impl Spec {
    pub fn numbers(&self) -> Result<ElementType> {
        self.element
            .ok_or_else(|| unsupported!("tensor '{}' holds strings or a handle, which is not supported", self.name))
    }

    /// The type in which it is held between ops.
    pub fn held(&self) -> Result<ElementType> {
        self.numbers().map(|element| if element == ElementType::F16 { ElementType::F32 } else { element })
    }

    pub fn shape(&self) -> Result<Shape> {
        let shape = Shape { element: self.numbers()?, dims: sizes(&self.dims)? };
        shape.check_limits().map(|()| shape)
    }

    /// With the sizes that may change left open.
    pub fn declared(&self) -> Result<TensorType> {
        let dims = Some(self.table.ints(7)?).filter(|dims| !dims.is_empty()).unwrap_or_else(|| self.dims.clone());
        let dims = dims.into_iter().map(|size| usize::try_from(size).map_or(Dimension::Unknown, Dimension::Fixed));
        Ok(TensorType { element: self.element, dims: Some(dims.collect()), ..TensorType::default() })
    }

    /// A tensor of the real numbers that this one stands for.
    pub fn dequantized(&self) -> Self {
        Self { element: Some(ElementType::F32), quantization: None, ..self.clone() }
    }
}
