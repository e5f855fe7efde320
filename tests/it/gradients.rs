//! Gradients of models, their registry, and training.

use luffer::graph::{GraphBuilder, Node};
use luffer::hlo::{Backward, Builder};
use luffer::kernel::{Extensions, KernelContext, KernelDefinition};
use luffer::{
    Config, ElementType, GradientOptions, Loss, Mode, Model, Optimizer, Result, Service, SessionOptions, Shape, Tensor,
    files,
};

use crate::support::{Folder, assert_close, assert_contains, floats, onnx_chain, wave};

fn service(mode: Mode, extensions: &Extensions) -> Service {
    let mut config = Config::new(mode);
    config.extensions = extensions.clone();
    Service::new(config).unwrap()
}

/// The gradient of a chain of ops at `x`, which must be the same with and without compiling.
fn slopes(extensions: &Extensions, ops: &[(&str, &str)], x: &[f32]) -> Result<Vec<f32>> {
    let folder = Folder::new();
    folder.write("m.onnx", onnx_chain(ops));
    let run = |mode| {
        let (service, options) = (service(mode, extensions), GradientOptions::new(format!("t{}", ops.len()), ["t0"]));
        let model = service.differentiate(&service.open(folder.path("m.onnx"))?, &options)?;
        service.session(&model)?.fetching(["grad:t0"])?.run(&[Tensor::vector(x.to_vec())])
    };
    let compiled = run(Mode::Strict)?;
    assert_close(&run(Mode::Off)?, &compiled);
    Ok(compiled[0].values::<f32>()?.to_vec())
}

fn with_cube() -> Extensions {
    fn cube(_: KernelContext, inputs: &mut [Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::vector(inputs[0].values::<f32>()?.iter().map(|x| x.powi(3)).collect())])
    }
    let mut extensions = Extensions::default();
    extensions.add_kernel(KernelDefinition::new("example", "Cube", |_| Ok(cube)));
    extensions
}

/// `softmax(x * layer.weight + layer.bias)`'s logits, for any number of rows.
pub fn classifier() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", floats("rows 8")).unwrap();
    let weight = graph.variable("layer.weight", wave(&[8, 5])).unwrap();
    let bias = graph.variable("layer.bias", wave(&[5])).unwrap();
    let logits = graph.add(Node::new("Gemm", [x, weight, bias]).named("logits")).unwrap();
    graph.finish("classifier", [logits]).unwrap()
}

pub fn training(optimizer: Optimizer) -> GradientOptions {
    GradientOptions::new("logits", ["layer.*"]).with_loss(Loss::CrossEntropy).with_optimizer(optimizer, 0.1)
}

#[test]
fn activations_have_the_slopes_of_the_frameworks() {
    let of = |op, x: &[f32]| slopes(&Extensions::default(), &[("", op)], x).unwrap();
    assert_eq!(of("Relu", &[-1.0, 0.0, 2.0]), [0.0, 0.0, 1.0]);
    assert_eq!(of("Softplus", &[0.0, 200.0]), [0.5, 1.0]);
    assert_eq!(of("Elu", &[200.0]), [1.0]);
    assert_eq!(of("Floor", &[0.5]), [0.0]);
}

#[test]
fn a_kernel_needs_a_registered_gradient() {
    let (mut extensions, chain) = (with_cube(), [("", "Neg"), ("example", "Cube"), ("", "Abs")]);
    let error = slopes(&extensions, &chain, &[2.0]).unwrap_err();
    assert_contains(&error.message, "node 'n2' (example.Cube): no gradient is registered");

    let rule = |_: &_, cx: &Backward| {
        let x = cx.inputs()[0];
        Ok(vec![Some(cx.mul(cx.cotangent(0)?, cx.mul(cx.full_like(x, 3)?, cx.mul(x, x)?)?)?)])
    };
    extensions.add_gradient("example", "Cube", rule).unwrap();
    assert_eq!(slopes(&extensions, &chain, &[2.0, -1.0]).unwrap(), [12.0, -3.0]);
    extensions.stop_gradient("example", "Cube").unwrap();
    assert_eq!(slopes(&extensions, &chain, &[2.0]).unwrap(), [0.0]);
}

#[test]
fn a_built_in_gradient_can_be_replaced_and_is_checked() {
    let mut extensions = Extensions::default();
    extensions.add_gradient("", "Round", |_, cx| Ok(vec![Some(cx.cotangent(0)?)])).unwrap();
    assert_eq!(slopes(&extensions, &[("", "Round"), ("", "Neg")], &[0.3]).unwrap(), [-1.0]);
    extensions.add_gradient("", "Round", |_, cx| Ok(vec![Some(cx.scalar(ElementType::F32, 1)?)])).unwrap();
    let error = slopes(&extensions, &[("", "Round")], &[0.3]).unwrap_err();
    assert_contains(&error.message, "expected a gradient of f32[1], found f32[]");
    assert!(extensions.stop_gradient("", "Unheard").is_err());
}

#[test]
fn a_custom_call_takes_a_gradient_and_a_program_can_be_derived_twice() {
    let shape = Shape::scalar(ElementType::F32);
    let square_of_call = |b: &Builder, x: &[_]| {
        let y = b.custom_call("twice", b"", x, std::slice::from_ref(&shape))?[0];
        Ok([b.mul(y, y)?])
    };
    let model = Model::from_computation("m", Builder::region([shape.clone()], square_of_call).unwrap());
    let mut extensions = Extensions::default();
    extensions.add_custom_call("twice", |_, x| Ok(vec![Tensor::scalar(2.0 * x[0].values::<f32>()?[0])]));
    let run = |extensions: &Extensions| {
        let service = service(Mode::Strict, extensions);
        let first = service.differentiate(&model, &GradientOptions::new("arr_0", ["arr_0"]))?;
        let second = service.differentiate(&first, &GradientOptions::new("grad:arr_0", ["*"]))?;
        assert_eq!(second.outputs()[2].name, "grad:grad:arr_0");
        service.session(&second)?.run(&[Tensor::scalar(3.0_f32)])
    };
    assert_contains(&run(&extensions).unwrap_err().message, "the custom call `twice`");
    extensions.add_custom_call_gradient("twice", |cx| Ok(vec![Some(cx.add(cx.cotangent(0)?, cx.cotangent(0)?)?)]));
    assert_eq!(run(&extensions).unwrap(), [36.0_f32, 24.0, 8.0].map(Tensor::scalar));
}

#[test]
fn a_graph_can_be_derived_twice_and_for_an_interior_tensor() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", &Shape::scalar(ElementType::F32)).unwrap();
    let square = graph.add(Node::new("Mul", [x, x])).unwrap();
    let cube = graph.add(Node::new("Mul", [square, x])).unwrap();
    let first = graph.gradients(cube, [x, square]).unwrap();
    let second = graph.gradients(first[0], [x]).unwrap();
    let model = graph.finish("cube", [first, second].concat()).unwrap();
    let outputs =
        service(Mode::Strict, &Extensions::default()).session(&model).unwrap().run(&[Tensor::scalar(2.0_f32)]);
    assert_eq!(outputs.unwrap(), [12.0_f32, 2.0, 12.0].map(Tensor::scalar));
}

#[test]
fn a_float_that_a_node_needs_as_a_constant_is_refused() {
    let mut graph = GraphBuilder::new();
    let [start, limit, step] =
        ["start", "limit", "step"].map(|name| graph.input(name, &Shape::scalar(ElementType::F32)).unwrap());
    let range = graph.add(Node::new("Range", [start, limit, step]).named("range")).unwrap();
    let gradients = graph.gradients(range, [limit]).unwrap();
    let session =
        service(Mode::Strict, &Extensions::default()).session(&graph.finish("m", gradients).unwrap()).unwrap();
    let error = session.run(&[0.0_f32, 3.0, 1.0].map(Tensor::scalar)).unwrap_err();
    assert_contains(&error.message, "node 'range' (Range) takes a float as a constant");
}

#[test]
fn one_compile_serves_every_batch() {
    let [strict, off] = [Mode::Strict, Mode::Off].map(|mode| service(mode, &Extensions::default()));
    let options = GradientOptions::new("logits", ["*"]).with_loss(Loss::SquaredError);
    let model = strict.differentiate(&classifier(), &options).unwrap();
    let sizes = SessionOptions::default().dynamic_size("rows", Some(40)).dynamic_size("target", Some(40));
    let sized = strict.session_with(&model, &sizes).unwrap();
    for rows in [2, 17, 40] {
        let inputs = [wave(&[rows, 8]), wave(&[rows, 5])];
        assert_close(&sized.run(&inputs).unwrap(), &off.session(&model).unwrap().run(&inputs).unwrap());
    }
    assert_eq!(strict.stats().total.compiles, 1);
}

#[test]
fn training_lowers_the_loss_and_goes_on_from_a_checkpoint() {
    let (service, folder) = (service(Mode::Strict, &Extensions::default()), Folder::new());
    let inputs = [wave(&[2, 8]), Tensor::vector(vec![4_i64, 1])];
    for optimizer in [Optimizer::Sgd, Optimizer::Adam] {
        let [first, second] = [(); 2].map(|()| service.differentiate(&classifier(), &training(optimizer)).unwrap());
        let step = |model| service.session(model).unwrap().run(&inputs).unwrap();
        let losses: Vec<f32> = (0..20).map(|_| step(&first)[0].values::<f32>().unwrap()[0]).collect();
        assert!(losses[19] < losses[0] / 4.0, "{losses:?}");
        files::save_variables(&first, folder.path("w.safetensors")).unwrap();
        files::load_variables(&second, folder.path("w.safetensors")).unwrap();
        let next = step(&second);
        assert_eq!((&next, &next[1]), (&step(&first), &Tensor::scalar(21_i64)));
        files::load_variables(&classifier(), folder.path("w.safetensors")).unwrap();
    }
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() {
    let (model, folder, zeros) = (classifier(), Folder::new(), Tensor::from_vec(&[8, 5], vec![0.0_f32; 40]).unwrap());
    for (arrays, cause) in [
        (&[("layer.weight", &zeros)][..], "variable 'layer.bias' is missing"),
        (&[("layer.weight", &zeros), ("layer.bias", &zeros)], "expected f32[5] as 'layer.bias', found f32[8,5]"),
        (&[("layer.weight", &zeros), ("layer.bias", &wave(&[5])), ("other", &zeros)], "no variable is named 'other'"),
    ] {
        folder.save("w.safetensors", arrays);
        assert_contains(&files::load_variables(&model, folder.path("w.safetensors")).unwrap_err().message, cause);
        assert_eq!(model.variable("layer.weight").unwrap().read().unwrap(), wave(&[8, 5]));
    }
}

#[test]
fn no_gradient_passes_through_a_variable_that_is_written() {
    let service = Service::global().unwrap();
    let step = service.differentiate(&classifier(), &training(Optimizer::Sgd)).unwrap();
    let error = service.differentiate(&step, &GradientOptions::new("loss", ["x"])).unwrap_err();
    assert_contains(&error.message, "'layer.weight', which the model writes");
}

#[test]
fn the_command_takes_gradients_and_a_plugin_registers_one() {
    let folder = Folder::new();
    folder.build_plugin("examples/plugin/ops.c", "ops.so");
    folder.write("m.onnx", onnx_chain(&[("example", "Relay"), ("", "Neg")]));
    folder.save("x.npy", &[("t0", &Tensor::vector(vec![1.0_f32, 2.0]))]);
    folder.succeed("run m.onnx -i x.npy --plugin ./ops.so --gradient-of t2 --wrt t0 --fetch grad:t0 --output g.npy");
    assert_eq!(folder.load("g.npy"), [Tensor::vector(vec![-1.0_f32; 2])]);
    assert_contains(&folder.succeed("ops Relay --plugin ./ops.so"), "gradient registered");
    assert_contains(&folder.fail("run m.onnx --plugin ./ops.so --gradient-of t2 --wrt w*"), "named 'w*'");
}
