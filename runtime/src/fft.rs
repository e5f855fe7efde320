//! Fourier transforms over the last one to three dimensions, on `rustfft`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::Pod;
use luffer_hlo::{ElementType, FftKind, Result};
use num_complex::Complex;
use parking_lot::Mutex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_traits::{Float, Zero};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::ThreadPool;
use crate::memory::{check_room, elements, with_elements};
use crate::sweep::Kept;

/// About how many elements one task transforms.
const TASK_ELEMENTS: usize = 1 << 13;
/// How many columns are gathered at once: a few cache lines of each row.
const STRIP: usize = 16;
/// Plans of one kind are forgotten once there are this many…
const KEPT_PLANS: usize = 8;
/// …and their lengths add up to this.
const KEPT_ELEMENTS: usize = 1 << 21;
/// From this length up, a plan is also forgotten once it goes unused.
const SWEPT_LENGTH: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Planners {
    single: Planner<f32>,
    double: Planner<f64>,
}

impl Planners {
    /// Transforms `input`, whose elements are of type `element`. Shape inference has checked the sizes.
    pub(crate) fn transform(
        &self,
        pool: &ThreadPool,
        kind: FftKind,
        lengths: &[usize],
        element: ElementType,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        if output.is_empty() {
            return Ok(());
        }
        check_room(scratch_bytes(lengths, 2 * element.real().bytes(), input.len().max(output.len()), pool.threads()))?;
        match element.real() {
            ElementType::F32 => self.single.transform_bytes(pool, kind, lengths, input, output),
            _ => self.double.transform_bytes(pool, kind, lengths, input, output),
        }
        Ok(())
    }

    pub(crate) fn sweep(&self) {
        self.single.sweep();
        self.double.sweep();
    }

    #[cfg(test)]
    pub(crate) fn forward_lengths(&self) -> Vec<usize> {
        self.single.forward.0.lock().keys().copied().collect()
    }
}

/// About the most that plans and scratch take, for complex numbers of `width` bytes and `data` bytes of them.
fn scratch_bytes(lengths: &[usize], width: usize, data: usize, threads: usize) -> usize {
    let along = |&length: &usize| {
        let mut rough = length;
        while let Some(factor) = (2..8).find(|&factor| rough >= factor && rough.is_multiple_of(factor)) {
            rough /= factor;
        }
        // A large prime factor makes it a convolution of up to four times the length.
        let row = length * width * if rough == 1 { 1 } else { 4 };
        2 * row * (1 + threads.min(data.div_ceil(length.max(1) * width)))
    };
    data + lengths.iter().map(along).sum::<usize>()
}

/// Plans by length, since making one costs more than using it.
///
/// Each comes from a planner of its own. One that is kept never frees a plan, and builds on those that it has, so
/// rounding would depend on what ran before.
struct Plans<P: ?Sized>(Mutex<BTreeMap<usize, Kept<Arc<P>>>>);

impl<P: ?Sized> Default for Plans<P> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<P: ?Sized> Plans<P> {
    fn get(&self, length: usize, make: impl FnOnce() -> Arc<P>) -> Arc<P> {
        if let Some(plan) = self.0.lock().get_mut(&length) {
            plan.mark_needed();
            return plan.value.clone();
        }
        let plan = make();
        let mut plans = self.0.lock();
        if plans.len() >= KEPT_PLANS && plans.keys().sum::<usize>() >= KEPT_ELEMENTS {
            plans.clear();
        }
        plans.entry(length).or_insert(Kept::new(plan)).value.clone()
    }

    fn sweep(&self) {
        self.0.lock().retain(|&length, plan| length < SWEPT_LENGTH || plan.survives_sweep());
    }
}

#[derive(Default)]
struct Planner<T: FftNum> {
    forward: Plans<dyn Fft<T>>,
    inverse: Plans<dyn Fft<T>>,
    real_forward: Plans<dyn RealToComplex<T>>,
    real_inverse: Plans<dyn ComplexToReal<T>>,
}

impl<T: FftNum + Float + Pod> Planner<T> {
    fn sweep(&self) {
        self.forward.sweep();
        self.inverse.sweep();
        self.real_forward.sweep();
        self.real_inverse.sweep();
    }

    fn transform_bytes(&self, pool: &ThreadPool, kind: FftKind, lengths: &[usize], input: &[u8], output: &mut [u8]) {
        with_elements(output, |output| self.transform(pool, kind, lengths, &elements(input), output));
    }

    fn transform(&self, pool: &ThreadPool, kind: FftKind, lengths: &[usize], input: &[T], output: &mut [T]) {
        let (outer, last) = (&lengths[..lengths.len() - 1], lengths[lengths.len() - 1]);
        match kind {
            FftKind::Forward | FftKind::Inverse => {
                let direction = if kind == FftKind::Forward { FftDirection::Forward } else { FftDirection::Inverse };
                let (input, output) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(output));
                let plan = self.plan(direction, last);
                let chunk = rows_per_task(last) * last;
                pool.for_each_item(input.chunks(chunk).zip(output.chunks_mut(chunk)), |(input, output)| {
                    output.copy_from_slice(input);
                    plan.process(output);
                });
                self.along(pool, direction, outer, last, output);
            }
            FftKind::RealForward => {
                let spectrum = bytemuck::cast_slice_mut(output);
                self.real_forward(pool, last, input, spectrum);
                self.along(pool, FftDirection::Forward, outer, last / 2 + 1, spectrum);
            }
            FftKind::RealInverse => {
                let mut spectrum = bytemuck::cast_slice(input).to_vec();
                self.along(pool, FftDirection::Inverse, outer, last / 2 + 1, &mut spectrum);
                self.real_inverse(pool, last, &mut spectrum, output);
            }
        }
        if matches!(kind, FftKind::Inverse | FftKind::RealInverse) {
            let count = lengths.iter().product::<usize>();
            let count = T::from_usize(count).expect("every count rounds to a float");
            let divide = |parts: &mut &mut [T]| parts.iter_mut().for_each(|part| *part = *part / count);
            pool.for_each_item(output.chunks_mut(8 * TASK_ELEMENTS), divide);
        }
    }

    fn plan(&self, way: FftDirection, length: usize) -> Arc<dyn Fft<T>> {
        let plans = if way == FftDirection::Forward { &self.forward } else { &self.inverse };
        plans.get(length, || FftPlanner::new().plan_fft(length, way))
    }

    /// Transforms in place along dimensions of `lengths`, the last of which has its elements `stride` apart.
    fn along(
        &self,
        pool: &ThreadPool,
        way: FftDirection,
        lengths: &[usize],
        mut stride: usize,
        data: &mut [Complex<T>],
    ) {
        for &length in lengths.iter().rev() {
            let plan = self.plan(way, length);
            // A task takes some columns of one block, or all of several.
            let width = rows_per_task(length).max(STRIP).min(stride);
            let mut tasks: Vec<Vec<&mut [Complex<T>]>> = Vec::new();
            for blocks in data.chunks_mut(rows_per_task(length * stride) * length * stride) {
                let first = tasks.len();
                tasks.resize_with(first + stride.div_ceil(width), || Vec::with_capacity(blocks.len() / stride));
                for row in blocks.chunks_mut(stride) {
                    tasks[first..].iter_mut().zip(row.chunks_mut(width)).for_each(|(task, part)| task.push(part));
                }
            }
            pool.for_each_item(tasks, |rows| transform_columns(&*plan, rows));
            stride *= length;
        }
    }

    fn real_forward(&self, pool: &ThreadPool, length: usize, signal: &[T], spectrum: &mut [Complex<T>]) {
        let plan = self.real_forward.get(length, || RealFftPlanner::new().plan_fft_forward(length));
        let (rows, half) = (rows_per_task(length), length / 2 + 1);
        pool.for_each_item(signal.chunks(rows * length).zip(spectrum.chunks_mut(rows * half)), |(signal, spectrum)| {
            let (mut row, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
            for (signal, spectrum) in signal.chunks_exact(length).zip(spectrum.chunks_exact_mut(half)) {
                row.copy_from_slice(signal);
                plan.process_with_scratch(&mut row, spectrum, &mut scratch).expect("the lengths are the plan's");
            }
        });
    }

    fn real_inverse(&self, pool: &ThreadPool, length: usize, spectrum: &mut [Complex<T>], signal: &mut [T]) {
        let plan = self.real_inverse.get(length, || RealFftPlanner::new().plan_fft_inverse(length));
        let (rows, half) = (rows_per_task(length), length / 2 + 1);
        let tasks = spectrum.chunks_mut(rows * half).zip(signal.chunks_mut(rows * length));
        pool.for_each_item(tasks, |(spectrum, signal)| {
            let mut scratch = plan.make_scratch_vec();
            for (spectrum, signal) in spectrum.chunks_exact_mut(half).zip(signal.chunks_exact_mut(length)) {
                // A real signal has no imaginary part at frequency zero or at the Nyquist frequency.
                spectrum[0].im = T::zero();
                if length.is_multiple_of(2) {
                    spectrum[half - 1].im = T::zero();
                }
                plan.process_with_scratch(spectrum, signal, &mut scratch).expect("the lengths are the plan's");
            }
        });
    }
}

fn rows_per_task(length: usize) -> usize {
    TASK_ELEMENTS.div_ceil(length)
}

/// Transforms the columns of each run of `plan.len()` rows, a strip at a time.
fn transform_columns<T: FftNum>(plan: &dyn Fft<T>, rows: &mut [&mut [Complex<T>]]) {
    // The gap keeps lines whose length is a power of two out of each other's cache sets.
    let (length, pitch, columns) = (plan.len(), plan.len() + 4, rows[0].len());
    let mut lines = vec![Complex::zero(); pitch * STRIP.min(columns)];
    let mut scratch = vec![Complex::zero(); plan.get_inplace_scratch_len()];
    for rows in rows.chunks_mut(length) {
        for start in (0..columns).step_by(STRIP) {
            let strip = start..columns.min(start + STRIP);
            for (at, row) in rows.iter().enumerate() {
                row[strip.clone()].iter().enumerate().for_each(|(line, &x)| lines[line * pitch + at] = x);
            }
            for line in lines.chunks_mut(pitch).take(strip.len()) {
                plan.process_with_scratch(&mut line[..length], &mut scratch);
            }
            for (at, row) in rows.iter_mut().enumerate() {
                row[strip.clone()].iter_mut().enumerate().for_each(|(line, x)| *x = lines[line * pitch + at]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use luffer_hlo::Tensor;
    use luffer_hlo::eval::Library;
    use num_complex::Complex64;

    use super::*;
    use crate::Runtime;

    fn assert_close(found: &Tensor, expected: &Tensor) {
        assert_eq!(found.shape(), expected.shape());
        assert!(found.view::<f64>().iter().zip(&*expected.view::<f64>()).all(|(x, y)| (x - y).abs() < 1e-9));
    }

    #[test]
    fn plans_are_kept_within_a_bound() {
        let plans = Plans::default();
        for length in (1..100).map(|step| step << 16) {
            plans.get(length, || Arc::new(length));
            assert_eq!(*plans.get(length, || unreachable!()), length);
            assert!(plans.0.lock().len() <= KEPT_PLANS);
        }
    }

    #[test]
    fn rounding_does_not_depend_on_earlier_transforms() {
        let fft = |runtime: &Runtime, length: usize| {
            let signal = (0..length).map(|at| Complex64::new((at as f64).sin(), 0.0));
            runtime.context().fft(FftKind::Forward, &[length], &Tensor::vector(signal.collect())).unwrap()
        };
        let used = Runtime::new(1);
        for length in (1..200).chain((200..3000).step_by(40)) {
            assert!(fft(&used, length) == fft(&Runtime::new(1), length), "{length}");
        }
    }

    #[test]
    fn every_kind_follows_the_definition() {
        let runtime = Runtime::new(2);
        let fft = |kind, lengths: [usize; 2], x: &Tensor| runtime.context().fft(kind, &lengths, x).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for [rows, columns] in [[3, 8], [4, 5], [1, 1], [2, 2]] {
            let signal: Vec<f64> = (0..2 * rows * columns).map(|_| random.f64()).collect();
            let spectrum = |kept: usize| {
                let bin = |index: usize| {
                    let (batch, u, v) = (index / (rows * kept), index / kept % rows, index % kept);
                    let turns =
                        |at: usize| (u * (at / columns)) as f64 / rows as f64 + (v * at) as f64 / columns as f64;
                    let term = |at| Complex64::from_polar(signal[batch * rows * columns + at], -TAU * turns(at));
                    (0..rows * columns).map(term).sum::<Complex64>()
                };
                Tensor::from_vec(&[2, rows, kept], (0..2 * rows * kept).map(bin).collect()).unwrap()
            };
            let real = Tensor::from_vec(&[2, rows, columns], signal.clone()).unwrap();
            let complex = Tensor::from_vec(real.dims(), signal.iter().map(Complex64::from).collect()).unwrap();
            assert_close(&fft(FftKind::Forward, [rows, columns], &complex), &spectrum(columns));
            assert_close(&fft(FftKind::Inverse, [rows, columns], &spectrum(columns)), &complex);
            assert_close(&fft(FftKind::RealForward, [rows, columns], &real), &spectrum(columns / 2 + 1));
            assert_close(&fft(FftKind::RealInverse, [rows, columns], &spectrum(columns / 2 + 1)), &real);
        }
    }
}
