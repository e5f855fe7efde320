//! Layouts, which are always row-major.
//!
//! JAX asks for them and for shardings at every compile. Without these extensions it finds them by converting the whole module to XLA's
//! HLO, several times over, which takes longer than Luffer takes to compile it.

use std::sync::LazyLock;

use luffer::Shape;
use luffer_hlo::ensure;

use super::abi::{Out, Owned, Span, functions};
use super::buffer::Buffer;
use super::executable::Executable;

/// XLA's text for a layout, such as `{1,0}`.
pub type Layout = &'static String;

pub fn row_major(rank: usize) -> Layout {
    static BY_RANK: LazyLock<[String; Shape::MAX_RANK + 1]> = LazyLock::new(|| {
        let minor_to_major = |rank| (0..rank).rev().map(|axis: usize| axis.to_string()).collect::<Vec<_>>().join(",");
        std::array::from_fn(|rank| format!("{{{}}}", minor_to_major(rank)))
    });
    &BY_RANK[rank]
}

functions! {
    fn serialize(layout: Layout, text: Out<Owned>) {
        text.write(layout.as_bytes().to_vec().into())
    }

    fn default(_client: usize, _element: u32, dims: Span<usize>, layout: Out<Layout>) {
        ensure!(dims.len() <= Shape::MAX_RANK, "rank {} is above the limit of {}", dims.len(), Shape::MAX_RANK);
        layout.write(row_major(dims.len()))
    }

    fn of_buffer(buffer: &'call Buffer, layout: Out<Layout>) {
        layout.write(row_major(buffer.dims().len()))
    }

    fn of_parameters(executable: &'call Executable, count: Out<usize>, layouts: Out<*const Layout>) {
        let [parameters, _] = executable.layouts();
        count.write(parameters.len());
        layouts.write(parameters.as_ptr())
    }

    fn of_outputs(executable: &'call Executable, count: Out<usize>, layouts: Out<*const Layout>) {
        let [_, outputs] = executable.layouts();
        count.write(outputs.len());
        layouts.write(outputs.as_ptr())
    }
}
