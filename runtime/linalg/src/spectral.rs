//! Eigenvalues and singular values. Each function gives `None` for input that is not finite, or if it does not converge.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd;
use faer::prelude::*;
use faer::{Par, c64};

use crate::SingularVectors;
use crate::field::{Field, normalize, scale};

fn real_parts<T: Field>(values: &Diag<T>, unit: f64) -> Vec<f64> {
    values.column_vector().iter().map(|value| value.re() * unit).collect()
}

/// The vectors, and the values in ascending order.
pub fn self_adjoint_eigen<T: Field>(mut a: Mat<T>) -> Option<(Mat<T>, Vec<f64>)> {
    let (n, unit) = (a.nrows(), normalize(&mut a)?);
    let (mut values, mut vectors) = (Diag::zeros(n), Mat::zeros(n, n));
    let mut memory =
        MemBuffer::new(evd::self_adjoint_evd_scratch::<T>(n, ComputeEigenvectors::Yes, Par::Seq, default()));
    let stack = MemStack::new(&mut memory);
    evd::self_adjoint_evd(a.as_ref(), values.as_mut(), Some(vectors.as_mut()), Par::Seq, stack, default()).ok()?;
    Some((vectors, real_parts(&values, unit)))
}

/// `u`, the values in descending order, and `v`.
pub fn svd<T: Field>(mut a: Mat<T>, vectors: SingularVectors) -> Option<(Mat<T>, Vec<f64>, Mat<T>)> {
    let ((m, n), unit) = (a.shape(), normalize(&mut a)?);
    let [mut u, mut v] = [m, n].map(|rows| match vectors {
        SingularVectors::No => Mat::new(),
        SingularVectors::Thin => Mat::identity(rows, m.min(n)),
        SingularVectors::Full => Mat::identity(rows, rows),
    });
    let mut values = Diag::zeros(m.min(n));
    let mut memory = MemBuffer::new(svd::svd_scratch::<T>(m, n, vectors, vectors, Par::Seq, default()));
    let [left, right] = [&mut u, &mut v].map(wanted);
    svd::svd(a.as_ref(), values.as_mut(), left, right, Par::Seq, MemStack::new(&mut memory), default()).ok()?;
    Some((u, real_parts(&values, unit), v))
}

fn wanted<T>(vectors: &mut Mat<T>) -> Option<MatMut<'_, T>> {
    (vectors.ncols() > 0).then(|| vectors.as_mut())
}

/// The values, and the left and right vectors that `sides` asks for.
pub fn eigen<T: Field>(mut a: Mat<T>, sides: [bool; 2]) -> Option<(Vec<c64>, [Mat<c64>; 2])> {
    let (n, unit) = (a.nrows(), normalize(&mut a)?);
    let [left, right] = sides.map(|side| if side { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No });
    let mut memory = MemBuffer::new(evd::evd_scratch::<T>(n, left, right, Par::Seq, default()));
    let (stack, sizes) = (MemStack::new(&mut memory), sides.map(|side| if side { n } else { 0 }));
    let (values, mut vectors): (Vec<c64>, _) = if T::IS_REAL {
        let (a, mut packed) = (a.map(|x| x.re()), sizes.map(|n| Mat::zeros(n, n)));
        let ([mut re, mut im], [left, right]) = ([n, n].map(Diag::zeros), packed.each_mut().map(wanted));
        evd::evd_real(a.as_ref(), re.as_mut(), im.as_mut(), left, right, Par::Seq, stack, default()).ok()?;
        let values: Vec<_> = (0..n).map(|k| c64::new(re[k], im[k])).collect();
        let vectors = packed.map(|packed| unpack_pairs(packed, &values));
        (values, vectors)
    } else {
        let (a, mut values, mut vectors) = (a.map(|x| x.widened()), Diag::zeros(n), sizes.map(|n| Mat::zeros(n, n)));
        let [left, right] = vectors.each_mut().map(wanted);
        evd::evd_cplx(a.as_ref(), values.as_mut(), left, right, Par::Seq, stack, default()).ok()?;
        (values.column_vector().iter().copied().collect(), vectors)
    };
    vectors.iter_mut().flat_map(|vectors| vectors.col_iter_mut()).for_each(standardize);
    Some((values.into_iter().map(|value| value * unit).collect(), vectors))
}

/// The vectors of two conjugate values share two columns: the parts of the first.
fn unpack_pairs(packed: Mat<f64>, values: &[c64]) -> Mat<c64> {
    let (mut vectors, mut k) = (packed.map(|&x| c64::from(x)), 0);
    while k < packed.ncols() {
        let is_pair = values[k].im != 0.0;
        for row in (0..packed.nrows()).filter(|_| is_pair) {
            vectors[(row, k)].im = packed[(row, k + 1)];
            vectors[(row, k + 1)] = vectors[(row, k)].conj();
        }
        k += 1 + usize::from(is_pair);
    }
    vectors
}

/// Gives a vector length 1, and makes its largest element real.
fn standardize(mut vector: ColMut<c64>) {
    let largest = (0..vector.nrows()).max_by(|&i, &j| vector[i].norm().total_cmp(&vector[j].norm())).unwrap_or(0);
    let factor = vector[largest].conj() / vector[largest].norm() / vector.norm_l2();
    scale(vector.rb_mut().as_mat_mut(), factor);
    vector[largest].im = 0.0;
}
