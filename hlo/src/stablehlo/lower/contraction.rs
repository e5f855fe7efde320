//! Products, convolutions, factorisations and Fourier transforms.

use super::Site;
use super::reduction::window;
use crate::{Convolution, ConvolutionLayout, Dims, DotDimensions, ElementType, FftKind, MatrixForm, Op, Result};
use crate::{TriangularSolve, Value, invalid};

impl Site<'_> {
    pub(super) fn contraction(&self, name: &str) -> Result<Option<Value>> {
        let (b, attributes) = (self.b, self.attributes);
        let result = match name {
            "dot_general" => self.dot(DotDimensions {
                lhs_batch: attributes.sizes("lhs_batching_dimensions")?,
                rhs_batch: attributes.sizes("rhs_batching_dimensions")?,
                lhs_contracting: attributes.sizes("lhs_contracting_dimensions")?,
                rhs_contracting: attributes.sizes("rhs_contracting_dimensions")?,
            }),
            "dot" => self.dot(DotDimensions {
                lhs_contracting: Dims::from_slice(&[b.rank(self.operand(0)?).saturating_sub(1)]),
                rhs_contracting: Dims::from_slice(&[0]),
                ..DotDimensions::default()
            }),
            "convolution" => self.convolution(self.operands()?, None),
            "dynamic_conv" => {
                self.operands().and_then(|[input, filter, padding]| self.convolution([input, filter], Some(padding)))
            }
            "cholesky" => b.apply(Op::Cholesky { lower: attributes.flag("lower")? }, self.operands),
            "triangular_solve" => b.apply(Op::TriangularSolve(self.triangular_solve()?), self.operands),
            "fft" => {
                let name = attributes.word("fft_type", None)?;
                let kind =
                    FftKind::from_name(&name.to_lowercase()).ok_or_else(|| invalid!("unknown transform {name}"))?;
                b.apply(Op::Fft { kind, lengths: attributes.sizes("fft_length")? }, self.operands)
            }
            _ => return Ok(None),
        };
        result.map(Some)
    }

    /// The result's type, unless that would round floating-point operands before they are multiplied.
    fn product_element(&self, operands: [Value; 2]) -> Result<ElementType> {
        let result = self.result_element()?;
        let loses =
            |operand: ElementType| operand.is_float() && operand != result && operand.bits() >= result.real().bits();
        let elements = operands.map(|operand| self.b.element(operand));
        Ok(match elements.into_iter().any(loses) && !result.is_complex() {
            true if elements.contains(&ElementType::F64) => ElementType::F64,
            true => ElementType::F32,
            false => result,
        })
    }

    fn dot(&self, dimensions: DotDimensions) -> Result<Value> {
        let op = Op::Dot { dimensions: Box::new(dimensions), element: self.product_element(self.operands()?)? };
        self.b.convert(self.b.apply(op, self.operands)?, self.result_element()?)
    }

    fn layout(&self, [batch, feature, spatial]: [&str; 3]) -> Result<ConvolutionLayout> {
        let (batch, feature) = (self.attributes.size(batch, None)?, self.attributes.size(feature, None)?);
        Ok(ConvolutionLayout { batch, feature, spatial: self.attributes.sizes(spatial)? })
    }

    fn convolution(&self, operands: [Value; 2], padding: Option<Value>) -> Result<Value> {
        let filter = self.layout([
            "kernel_output_feature_dimension",
            "kernel_input_feature_dimension",
            "kernel_spatial_dimensions",
        ])?;
        let shape = self.b.shape(operands[1]);
        let extents: Option<Dims> =
            filter.spatial.iter().map(|&dimension| shape.dims.get(dimension).copied()).collect();
        let extents =
            extents.ok_or_else(|| invalid!("the filter {shape} lacks the dimensions {:?}", filter.spatial))?;
        let mut lists = self.window_lists(extents.len(), ["lhs_dilation", "rhs_dilation"])?;
        if let Some(padding) = padding {
            lists[3] = self.integers(padding)?;
        }
        let mut window = window(&extents, lists)?;
        for (dimension, reversed) in
            window.iter_mut().zip(self.attributes.integers_or("window_reversal", extents.len(), 0)?)
        {
            dimension.reversed = reversed != 0;
        }
        let convolution = Convolution {
            window,
            input: self.layout(["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"])?,
            filter,
            output: self.layout(["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"])?,
            feature_groups: self.attributes.size("feature_group_count", Some(1))?,
            batch_groups: self.attributes.size("batch_group_count", Some(1))?,
            element: self.product_element(operands)?,
        };
        self.b.convert(self.b.convolution(operands[0], operands[1], convolution)?, self.result_element()?)
    }

    fn triangular_solve(&self) -> Result<TriangularSolve> {
        Ok(TriangularSolve {
            left_side: self.attributes.flag("left_side")?,
            lower: self.attributes.flag("lower")?,
            unit_diagonal: self.attributes.flag("unit_diagonal")?,
            form: match self.attributes.word("transpose_a", None)? {
                "NO_TRANSPOSE" => MatrixForm::Plain,
                "TRANSPOSE" => MatrixForm::Transposed,
                "ADJOINT" => MatrixForm::Adjoint,
                other => return Err(invalid!("expected NO_TRANSPOSE, TRANSPOSE or ADJOINT, found {other}")),
            },
        })
    }
}
