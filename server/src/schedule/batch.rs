//! Requests that run as one: their inputs are joined along the first dimension, and the outputs cut there.

use luffer::{ElementType, Shape, Tensor};

/// The first size of the inputs, if they all have the same one.
pub fn rows(inputs: &[Tensor]) -> Option<usize> {
    let rows = *inputs.first()?.dims().first()?;
    inputs.iter().all(|input| input.dims().first() == Some(&rows) && has_rows(input)).then_some(rows)
}

fn has_rows(tensor: &Tensor) -> bool {
    !tensor.element().is_host() || tensor.element() == ElementType::String
}

/// Whether two requests that have [`rows`] differ in nothing else.
pub fn agree(a: &[Tensor], b: &[Tensor]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.element() == b.element() && a.dims()[1..] == b.dims()[1..])
}

fn with_rows(tensor: &Tensor, rows: usize) -> Shape {
    let mut shape = tensor.shape().clone();
    shape.dims[0] = rows;
    shape
}

pub fn join(requests: &[&[Tensor]]) -> luffer::Result<Vec<Tensor>> {
    let join = |input: usize| {
        let parts = || requests.iter().map(|inputs| &inputs[input]);
        let shape = with_rows(&requests[0][input], parts().map(|part| part.dims()[0]).sum());
        if shape.element == ElementType::String {
            return Tensor::from_strings(&shape.dims, parts().flat_map(|part| part.strings().unwrap_or_default()));
        }
        Tensor::new(shape, parts().map(Tensor::bytes).collect::<Vec<_>>().concat())
    };
    (0..requests[0].len()).map(join).collect()
}

/// Each request's outputs; `None` if some output does not have a row for each of the inputs'.
pub fn split(outputs: &[Tensor], counts: &[usize]) -> Option<Vec<Vec<Tensor>>> {
    let total = counts.iter().sum::<usize>();
    let mut next = 0;
    let cut = |&count: &usize| {
        let start = next;
        next += count;
        let part =
            |output: &Tensor| (output.dims().first() == Some(&total)).then(|| slice(output, start, count).ok())?;
        outputs.iter().map(part).collect()
    };
    counts.iter().map(cut).collect()
}

/// A sequence counts as having a row for each item, as a classifier's maps do.
fn slice(whole: &Tensor, start: usize, count: usize) -> luffer::Result<Tensor> {
    let (shape, row) = (with_rows(whole, count), with_rows(whole, 1));
    if let Ok(items) = whole.items() {
        return Ok(Tensor::sequence(items.skip(start).take(count).cloned()));
    }
    match whole.strings() {
        Ok(strings) => Tensor::from_strings(&shape.dims, &strings[start * row.count()..][..shape.count()]),
        Err(_) => Tensor::new(shape.clone(), whole.bytes()[start * row.bytes()..][..shape.bytes()].to_vec()),
    }
}
