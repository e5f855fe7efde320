//! The window of convolution, `reduce_window` and `select_and_scatter`.

use smallvec::SmallVec;

use crate::{Result, Size, ensure};

/// An entry for each dimension that a window moves along. Make one from a slice, a vector or an iterator.
pub type Window = SmallVec<[WindowDimension; 2]>;

/// How a window moves along one dimension. The input is dilated, then padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDimension {
    pub size: usize,
    pub stride: usize,
    /// Padding before the input; a negative amount crops.
    pub low: i64,
    /// Padding after the input; a negative amount crops.
    pub high: i64,
    /// The distance between the input's elements.
    pub lhs_dilation: usize,
    /// The distance between the window's taps.
    pub rhs_dilation: usize,
    /// Whether tap `k` meets filter element `size - 1 - k`. Convolution only.
    pub reversed: bool,
}

impl WindowDimension {
    /// Keeps the arithmetic on positions far from overflow.
    const MAX_SPAN: i128 = 1 << 48;

    /// A dense window that moves one step at a time, without padding.
    pub const fn of_size(size: usize) -> Self {
        Self { size, stride: 1, low: 0, high: 0, lhs_dilation: 1, rhs_dilation: 1, reversed: false }
    }

    /// Whether the dimension passes through unchanged.
    #[doc(hidden)]
    pub fn is_trivial(&self) -> bool {
        Self { rhs_dilation: 1, reversed: false, ..*self } == Self::of_size(1)
    }

    /// The number of places that the window takes over an input of the given size.
    pub fn output_size(&self, input: usize) -> Result<usize> {
        let factors = [self.stride, self.lhs_dilation, self.rhs_dilation];
        ensure!(!factors.contains(&0), "expected a positive stride and dilations, found {factors:?}");
        let span = |size: usize, dilation: usize| {
            (size as i128 - 1).saturating_mul(dilation as i128).max(-1).saturating_add(1)
        };
        let (dilated, window) = (span(input, self.lhs_dilation), span(self.size, self.rhs_dilation));
        let (low, high) = (i128::from(self.low), i128::from(self.high));
        let all = [dilated, window, low, high].into_iter().chain(factors.map(|factor| factor as i128));
        ensure!(all.into_iter().all(|amount| amount.abs() <= Self::MAX_SPAN), "window {self:?} is too large");
        let padded = low + dilated + high;
        Ok(if padded <= 0 || window > padded { 0 } else { ((padded - window) / self.stride as i128 + 1) as usize })
    }

    /// As [`output_size`](Self::output_size), for an input whose size may be a run-time one.
    #[doc(hidden)]
    pub fn sized_output(&self, input: &Size) -> Result<Size> {
        let most = self.output_size(input.capacity())?;
        if input.is_constant() {
            return Ok(most.into());
        }
        let dilated = ((input - 1) * self.lhs_dilation + 1).max(0);
        let window = ((self.size as i64 - 1) * self.rhs_dilation as i64 + 1).max(0);
        let padded = dilated + self.low + self.high;
        let places = ((&padded - window).div_floor(self.stride as i64) + 1).max(0);
        // Nothing at all has no place even for an empty window.
        Ok(if window == 0 { places.min(padded.max(0) * 2) } else { places })
    }

    /// The input element under `tap` when the window is at `output`; `None` over padding or a hole.
    pub(crate) fn input_position(&self, input: usize, output: usize, tap: usize) -> Option<usize> {
        let dilated = usize::try_from((output * self.stride + tap * self.rhs_dilation) as i64 - self.low).ok()?;
        let position = dilated / self.lhs_dilation;
        (dilated.is_multiple_of(self.lhs_dilation) && position < input).then_some(position)
    }
}
