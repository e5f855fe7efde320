//! How a bounded program's parameters and results lie in the caller's memory.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use super::text::Reader;
use super::{Size, Sizes, Symbol};
use crate::{Dims, Error, Result, ensure};

/// The true sizes of a parameter or a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub sizes: Sizes,
    /// Whether the buffer holds exactly those sizes. If not, it has the computation's shape, with anything beyond them.
    pub is_dense: bool,
}

impl Extent {
    pub fn dense(sizes: impl IntoIterator<Item = impl Into<Size>>) -> Self {
        Self { sizes: sizes.into_iter().map(Into::into).collect(), is_dense: true }
    }

    /// Whether no size is a run-time one.
    pub fn is_static(&self) -> bool {
        self.sizes.iter().all(Size::is_constant)
    }

    /// The sizes, for the given values of the symbols.
    pub fn dims(&self, values: &[usize]) -> Dims {
        self.sizes.iter().map(|size| size.evaluate(values).max(0) as usize).collect()
    }

    /// The least dimensions that hold it, whatever the symbols are.
    pub fn capacity(&self) -> Dims {
        self.sizes.iter().map(Size::capacity).collect()
    }
}

impl Size {
    /// The least dimension that holds this many elements, whatever the symbols are.
    #[doc(hidden)]
    pub fn capacity(&self) -> usize {
        self.bounds().1.max(0) as usize
    }
}

/// A bounded program's symbols, and an extent for every parameter and result. What it displays can be parsed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Boundary {
    /// Each at the position of its index. One that lowering pinned has a range of one value.
    pub symbols: Vec<Symbol>,
    pub parameters: Vec<Extent>,
    pub results: Vec<Extent>,
}

impl Boundary {
    /// Whether there is a value for each symbol, within its range.
    pub fn admits(&self, values: &[usize]) -> bool {
        values.len() == self.symbols.len() && self.symbols.iter().zip(values).all(|(symbol, &x)| symbol.admits(x))
    }
}

fn write_list<T: Display>(f: &mut Formatter, items: &[T]) -> fmt::Result {
    f.write_str("[")?;
    for (position, item) in items.iter().enumerate() {
        f.write_str(if position == 0 { "" } else { ", " })?;
        item.fmt(f)?;
    }
    f.write_str("]")
}

impl Display for Extent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_dense { "" } else { "padded" })?;
        write_list(f, &self.sizes)
    }
}

impl Display for Boundary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let symbols = fmt::from_fn(|f| write_list(f, &self.symbols));
        let [parameters, results] = [&self.parameters, &self.results].map(|list| fmt::from_fn(|f| write_list(f, list)));
        write!(f, "{symbols:#} {parameters:#} -> {results:#}")
    }
}

impl FromStr for Boundary {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let extent = |reader: &mut Reader| {
            let is_dense = !reader.eat("padded");
            Ok(Extent { sizes: reader.list(Reader::size)?.into(), is_dense })
        };
        let boundary = Reader::whole(text, |reader| {
            let symbols = reader.list(Reader::symbol)?;
            let parameters = reader.list(extent)?;
            reader.expect("->")?;
            Ok(Self { symbols, parameters, results: reader.list(extent)? })
        })?;
        let sizes = boundary.parameters.iter().chain(&boundary.results).flat_map(|extent| &extent.sizes);
        for symbol in sizes.flat_map(Size::symbols).chain(boundary.symbols.iter().copied()) {
            ensure!(boundary.symbols.get(symbol.index as usize) == Some(&symbol), "{symbol:#} is not declared");
        }
        Ok(boundary)
    }
}
