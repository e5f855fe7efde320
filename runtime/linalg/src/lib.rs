//! Factorisations of one matrix, in LAPACK's conventions, on `faer`. The [`Direct`] ones work in the matrix's own
//! precision, and the rest in double precision.
//!
//! Eigenvalues and singular values of small matrices are found by QR iterations with LAPACK's safeguards. Large ones
//! go to `faer`'s [blocked] methods, which lack those, so their results are [check]ed.
//!
//! This is a crate of its own so that `faer`'s generic code is instantiated once, whatever else changes.

mod balance;
mod band;
mod blocked;
mod check;
mod cholesky;
mod dense;
mod eigenvectors;
mod elimination;
mod field;
mod householder;
mod rotation;
mod scaling;
mod schur;
mod spectral;
#[cfg(test)]
mod tests;
mod threads;

pub use dense::{Dense, Direct, Solve};
use faer::{Mat, c64};
use field::{Field, numbers, read};
pub use threads::Threads;
use threads::Triangle;

/// A row-major matrix, or a vector as one column. A complex element is its two parts.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub rows: usize,
    pub columns: usize,
    pub parts: &'a [f64],
}

/// The type that the operands had, and that the results will have.
#[derive(Clone, Copy)]
pub struct Kind {
    pub is_complex: bool,
    /// Whether an error of single precision will do.
    pub is_single: bool,
}

/// What to compute, with LAPACK's name for it and `(operands) -> results`. Positions count from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routine {
    /// `getrf`: `(a) -> factors, pivots, info`.
    Lu,
    /// `gtsv`: `(below, diagonal, above, b) -> below, diagonal, above, x, info`. All three vectors have one length.
    TridiagonalSolve,
    /// The same for inverse iteration, which needs an answer for a singular matrix too. It gives only `x`.
    PerturbedTridiagonalSolve,
    /// `geqrf`: `(a) -> r and reflectors, scales`.
    Qr,
    /// `geqp3`: `(a, whether each column goes first) -> r and reflectors, columns, scales`.
    PivotedQr,
    /// `orgqr`: `(reflectors, scales) -> q`.
    FormQ,
    /// `ormqr`: `(reflectors, scales, c) -> the product of q and c`.
    ApplyQ { left: bool, adjoint: bool },
    /// `gehrd`: `(a) -> h and reflectors, scales, info`.
    Hessenberg,
    /// `sytrd`: `(a) -> t and reflectors, diagonal, off-diagonal, scales, info`.
    Tridiagonal { lower: bool },
    /// `syevd`: `(a) -> vectors, values, info`.
    SelfAdjointEigen { lower: bool },
    /// `geev`: `(a) -> values, left vectors, right vectors, info`. A real matrix's values come as two vectors of parts.
    Eigen { left: bool, right: bool },
    /// `gees`: `(a) -> t, z, values, 0, info`, with values as for `Eigen`.
    Schur,
    /// `gesdd`: `(a) -> a, values, u, vᴴ, info`.
    Svd(SingularVectors),
}

pub use faer::linalg::svd::ComputeSvdVectors as SingularVectors;

/// Each result's parts in row-major order. One that was not asked for is empty.
pub type Results = Vec<Vec<f64>>;

impl Routine {
    /// Whether operands of these `(rows, columns)` make sense.
    pub fn accepts(self, operands: &[(usize, usize)]) -> bool {
        use Routine::*;
        match (self, operands) {
            (Lu | Qr | Svd(_), [_]) => true,
            (Hessenberg | Tridiagonal { .. } | SelfAdjointEigen { .. } | Eigen { .. } | Schur, [(m, n)]) => m == n,
            (TridiagonalSolve | PerturbedTridiagonalSolve, [below, diagonal, above, (n, _)]) => {
                [below, diagonal, above] == [&(*n, 1); 3]
            }
            (PivotedQr, [(_, n), flags]) => *flags == (*n, 1),
            (FormQ, [(m, n), (k, 1)]) => m >= n && n >= k,
            (ApplyQ { left, .. }, [(m, n), (k, 1), c]) => k <= m.min(n) && *m == if left { c.0 } else { c.1 },
            _ => false,
        }
    }

    /// Runs on operands that it [accepts](Self::accepts). `None` means that there is no answer, as for NaN.
    pub fn run(self, operands: &[Matrix], kind: Kind, threads: Threads) -> Option<Results> {
        let run = if kind.is_complex { Self::run_in::<c64> } else { Self::run_in::<f64> };
        run(self, operands, kind, threads)
    }

    fn run_in<T: Field>(self, operands: &[Matrix], kind: Kind, threads: Threads) -> Option<Results> {
        let (mut a, done) = (read::<T>(operands[0]), vec![0.0]);
        let vector = |position: usize| Vec::from_iter(read::<T>(operands[position]).col(0).iter().copied());
        let counted = |positions: Vec<usize>| positions.into_iter().map(|position| position as f64 + 1.0).collect();
        Some(match self {
            Self::Lu => {
                let pivots = elimination::lu(a.as_mut(), threads);
                let singular = (0..pivots.len()).find(|&k| a[(k, k)] == T::zero());
                vec![numbers(&a), counted(pivots), vec![singular.map_or(0.0, |k| k as f64 + 1.0)]]
            }
            Self::TridiagonalSolve => {
                let mut x = read(operands[3]);
                elimination::solve_tridiagonal([0, 1, 2].map(vector), x.as_mut(), 0.0)?;
                operands[..3].iter().map(|band| band.parts.to_vec()).chain([numbers(&x), done]).collect()
            }
            Self::PerturbedTridiagonalSolve => {
                let mut x = read(operands[3]);
                elimination::solve_tridiagonal([0, 1, 2].map(vector), x.as_mut(), f64::EPSILON)?;
                vec![numbers(&x)]
            }
            Self::Qr => {
                let scales = householder::qr(a.as_mut(), threads);
                vec![numbers(&a), T::parts(scales)]
            }
            Self::PivotedQr => {
                let goes_first: Vec<_> = operands[1].parts.iter().map(|&flag| flag != 0.0).collect();
                let (columns, scales) = householder::pivoted_qr(&mut a, &goes_first);
                vec![numbers(&a), counted(columns), T::parts(scales)]
            }
            Self::FormQ => vec![numbers(&householder::form_q(a.as_ref(), &vector(1), threads))],
            Self::ApplyQ { left, adjoint } => {
                // `c q` is the adjoint of `qᴴ cᴴ`.
                let facing = |c: Mat<T>| if left { c } else { field::adjoint(c.as_ref()) };
                let mut c = facing(read(operands[2]));
                householder::apply_q(a.as_ref(), &vector(1), adjoint == left, c.as_mut(), threads);
                vec![numbers(&facing(c))]
            }
            Self::Hessenberg => {
                let scales = householder::hessenberg(a.as_mut());
                vec![numbers(&a), T::parts(scales), done]
            }
            Self::Tridiagonal { lower } => {
                let (diagonal, beside, scales) = householder::tridiagonal(a.as_mut(), lower);
                vec![numbers(&a), diagonal, beside, T::parts(scales), done]
            }
            Self::SelfAdjointEigen { lower } => {
                let (vectors, values) =
                    spectral::self_adjoint_eigen(field::self_adjoint(a.as_ref(), lower), kind, threads)?;
                vec![numbers(&vectors), values, done]
            }
            Self::Eigen { left, right } => {
                let spectral::Eigen { values, vectors: [left, right] } = spectral::eigen(a, [left, right])?;
                [eigenvalues::<T>(values), vec![numbers(&left), numbers(&right), done]].concat()
            }
            Self::Schur => {
                let (vectors, values) = spectral::schur(&mut a)?;
                [vec![numbers(&a), numbers(&vectors)], eigenvalues::<T>(values), vec![done.clone(), done]].concat()
            }
            Self::Svd(vectors) => {
                let spectral::Svd { u, values, v } = spectral::svd(a, vectors, threads)?;
                vec![Vec::new(), values, numbers(&u), numbers(&field::adjoint(v.as_ref())), done]
            }
        })
    }
}

fn eigenvalues<T: Field>(values: Vec<c64>) -> Results {
    if T::IS_REAL {
        vec![values.iter().map(|value| value.re).collect(), values.iter().map(|value| value.im).collect()]
    } else {
        vec![c64::parts(values)]
    }
}
