//! Static shapes of dense, row-major tensors.

use std::fmt;

use smallvec::SmallVec;

use crate::{ElementType, Error, ErrorKind, Result, unsupported};

/// A list of sizes, or of dimension numbers. It reads as a slice; make one from a slice, a vector or an iterator.
pub type Dims = SmallVec<[usize; 4]>;

/// An element type, and the size of each dimension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub element: ElementType,
    pub dims: Dims,
}

impl Shape {
    /// The most dimensions that a tensor may have.
    pub const MAX_RANK: usize = 64;
    /// Keeps all offset arithmetic far from overflow. Dimensions of size 0 count as 1.
    pub const MAX_ELEMENTS: usize = 1 << 40;

    /// An array with these sizes.
    pub fn new(element: ElementType, dims: &[usize]) -> Self {
        Self { element, dims: Dims::from_slice(dims) }
    }

    /// One element, with no dimensions.
    pub fn scalar(element: ElementType) -> Self {
        Self::new(element, &[])
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.dims.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// The memory that the elements take.
    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.element.bytes())
    }

    #[doc(hidden)]
    pub fn with_element(&self, element: ElementType) -> Self {
        Self { element, dims: self.dims.clone() }
    }

    #[doc(hidden)]
    pub fn with_dims(&self, dims: &[usize]) -> Self {
        Self::new(self.element, dims)
    }

    /// The sizes of the given dimensions.
    #[doc(hidden)]
    pub fn sizes(&self, dimensions: &[usize]) -> Dims {
        dimensions.iter().map(|&dimension| self.dims[dimension]).collect()
    }

    /// The dimension numbers that are in none of the lists, in order.
    #[doc(hidden)]
    pub fn dimensions_except(&self, lists: &[&[usize]]) -> Dims {
        (0..self.rank()).filter(|dimension| !lists.iter().any(|list| list.contains(dimension))).collect()
    }

    /// Whether bytes, and so HLO, can hold it.
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<()> {
        if self.element.is_host() {
            return Err(unsupported!("expected numbers, found {self}, which cannot be compiled"));
        }
        self.check_size()
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        let span = self.dims.iter().fold(1_usize, |count, &size| count.saturating_mul(size.max(1)));
        let excess = if self.rank() > Self::MAX_RANK {
            format!("rank {} is above the limit of {}", self.rank(), Self::MAX_RANK)
        } else if span > Self::MAX_ELEMENTS {
            format!("{self} is above the limit of {} elements", Self::MAX_ELEMENTS)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Limit, excess))
    }
}

/// The distance in elements between neighbours along each dimension.
pub fn row_major_strides(dims: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, dims.len());
    for dimension in (1..dims.len()).rev() {
        strides[dimension - 1] = strides[dimension] * dims[dimension];
    }
    strides
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[", self.element)?;
        for (position, size) in self.dims.iter().enumerate() {
            write!(f, "{}{size}", if position == 0 { "" } else { "," })?;
        }
        f.write_str("]")
    }
}
