//! Long sums against their exact values, compiled and evaluated.

use luffer::{Config, ElementType, Mode, Model, Service, Tensor};

/// Applies `op` to `%x`, whose elements all are `term`. Result `i` must be `terms(i)` times that, to a few roundings.
#[track_caller]
fn check(element: ElementType, dims: &[usize], term: f64, op: &str, terms: impl Fn(usize) -> usize) {
    let x = Tensor::from_vec(dims, vec![term; dims.iter().product()]).unwrap().convert(element).unwrap();
    let (shape, term) = (x.shape(), x.convert(element.real()).unwrap().to_f64s()[0]);
    let text = format!(
        "hlo 1 @add(%a: {element}[], %b: {element}[]) {{ %c = add(%a, %b) return %c }}
        @both(%a: {element}[], %b: {element}[], %c: {element}[], %d: {element}[]) {{
            %e = add(%a, %c) %f = max(%b, %d) return %e, %f }}
        @main(%x: {shape}, %zero: {element}[]) {{ {op} return %y }}"
    );
    let model = Model::from_computation("sum", luffer_hlo::text::parse(&text).unwrap());
    let roundings = if element.is_narrow_float() { 1.0 } else { 12.0 };
    let bound = roundings * element.real().float_format().unwrap().epsilon();
    for mode in [Mode::Off, Mode::Strict] {
        let session = Service::new(Config::new(mode)).unwrap().session(&model).unwrap();
        let found = session.run(&[x.clone(), Tensor::scalar(0.0).convert(element).unwrap()]).unwrap();
        for (position, found) in found[0].convert(element.real()).unwrap().to_f64s().into_iter().enumerate() {
            let exact = term * terms(position) as f64;
            let is_close = found == exact || (found / exact - 1.0).abs() <= bound;
            assert!(is_close, "{op} of {shape} in {mode:?}: expected {exact} at {position}, found {found}");
        }
    }
}

const FLOATS: [ElementType; 4] = [ElementType::Bf16, ElementType::F32, ElementType::F64, ElementType::C64];

#[test]
fn reductions_over_any_axes() {
    let over = |dimensions| format!("%y = reduce(%x, %zero) dimensions={dimensions} reducer=@add");
    for element in FLOATS {
        check(element, &[40_001, 3], 0.1, &over("[0]"), |_| 40_001);
        check(element, &[2, 60_001], 0.1, &over("[1]"), |_| 60_001);
        check(element, &[3001, 2, 7], 0.1, &over("[0, 2]"), |_| 3001 * 7);
    }
    // Wide enough to be summed a few rows at a time.
    check(ElementType::F32, &[2, 1000, 300], 0.1, &over("[1]"), |_| 1000);
    let variadic = "%y, %z = reduce(%x, %x, %zero, %zero) dimensions=[0] reducer=@both";
    check(ElementType::F32, &[20_000], 0.1, variadic, |_| 20_000);
}

#[test]
fn running_sums() {
    for element in FLOATS {
        check(element, &[20_000], 0.1, "%y = cumulative(%x) dimension=0 reducer=@add", |i| i + 1);
        check(element, &[3000, 9], 0.1, "%y = cumulative(%x) dimension=0 reversed=true reducer=@add", |i| 3000 - i / 9);
    }
}

#[test]
fn windows_and_crowded_scatters() {
    for element in FLOATS {
        check(element, &[10_020], 0.1, "%y = reduce_window(%x, %zero) window=[{size=10000}] reducer=@add", |_| 10_000);
    }
    let scatter = "%all = iota shape=i32[10000] dimension=0  %places = sub(%all, %all)
        %zeros = broadcast(%zero) to=[1]
        %y = scatter(%zeros, %places, %x) collapsed=[0] index_map=[0] index_vector=1 combiner=@add";
    for element in [ElementType::Bf16, ElementType::F32] {
        check(element, &[10_000], 0.1, scatter, |_| 10_000);
    }
}

#[test]
fn an_infinite_sum_stays_infinite() {
    for element in [ElementType::F32, ElementType::F64] {
        check(element, &[5000, 3], f64::INFINITY, "%y = reduce(%x, %zero) dimensions=[0] reducer=@add", |_| 1);
        check(element, &[100], f64::NEG_INFINITY, "%y = cumulative(%x) dimension=0 reducer=@add", |_| 1);
    }
}
