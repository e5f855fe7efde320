//! Users' ops, kernels, lowerings and plugins.

use std::sync::Arc;

use luffer::device::Completion;
use luffer::graph::Node;
use luffer::hlo::Builder;
use luffer::kernel::{AsyncKernel, Asynchronous, Extensions, KernelContext, KernelDefinition, OpSchema};
use luffer::{ElementType, Mode, Model, Result, Session, Shape, Tensor};

use crate::graphs::{Sketch, floats, kernel, parts, run, service};
use crate::support::{Folder, assert_contains};

/// A session of the one node `y`, which `node` is given as an op of `x`.
fn single(extensions: &Extensions, op: &str, node: impl FnOnce(Node) -> Node) -> Result<Session> {
    let mut g = Sketch::with_extensions(extensions);
    let y = g.graph.add(node(Node::new(op, [g.x]).named("y")))?;
    service(Mode::Strict, |config| config.extensions = extensions.clone()).session(&g.finish([y]))
}

#[track_caller]
fn assert_refused(session: Result<Session>, cause: &str) {
    assert_contains(&session.and_then(|session| session.run(&[floats(&[1.0])])).unwrap_err().message, cause);
}

#[test]
fn device_types_label_and_priority_pick_the_kernel() {
    let giving = |op, value: f32| kernel(op, move |_| Ok(floats(&[value])));
    let mut extensions = Extensions::default();
    extensions
        .add_kernel(giving("Pick", 1.0).with_priority(2))
        .add_kernel(giving("Pick", 2.0).with_priority(1))
        .add_kernel(giving("Pick", 3.0).with_priority(5).on_device("gpu"))
        .add_kernel(giving("Pick", 4.0).with_priority(5).with_types(0, &[ElementType::I32]))
        .add_kernel(giving("Pick", 5.0).with_label("other"))
        .add_kernel(giving("Neg", 6.0))
        .add_kernel(giving("Abs", 7.0).with_priority(1))
        .add_kernel(giving("Whole", 8.0).with_types(0, &[ElementType::I32]));
    for (op, expected) in [("Pick", 1.0), ("Neg", -9.0), ("Abs", 7.0)] {
        assert_eq!(run(&single(&extensions, op, |node| node).unwrap(), &[9.0]), [expected]);
    }
    assert_eq!(run(&single(&extensions, "Pick", |node| node.with_label("other")).unwrap(), &[9.0]), [5.0]);
    assert_refused(single(&extensions, "Pick", |node| node.with_label("none")), "no kernel labelled 'none'");
    assert_refused(single(&extensions, "Whole", |node| node), "no kernel is registered for inputs of f32");
    assert_refused(single(&extensions, "Unheard", |node| node), "op Unheard is not supported");
}

#[test]
fn a_kernel_is_created_once_held_to_its_schema_and_deleted() {
    let alive = Arc::new(());
    let token = Arc::downgrade(&alive);
    let mut extensions = Extensions::default();
    extensions
        .add_op(OpSchema::new("", "Fill").attribute("with", Some(vec![7.0].into())).shapes(|_, x| Ok(x.to_vec())));
    extensions.add_kernel(KernelDefinition::new("", "Fill", move |node| {
        let state = (floats(node.floats("with")?), token.upgrade());
        Ok(move |_: KernelContext, _: &mut [Tensor]| Ok(vec![state.clone().0]))
    }));
    let session = single(&extensions, "Fill", |node| node).unwrap();
    assert_eq!((run(&session, &[0.0]), run(&session, &[0.0]), Arc::strong_count(&alive)), (vec![7.0], vec![7.0], 2));
    drop(session);
    assert_eq!(Arc::strong_count(&alive), 1);

    let with = |name, value: Vec<f32>| single(&extensions, "Fill", |node| node.attribute(name, value));
    assert_refused(
        with("with", vec![1.0, 2.0]),
        "node 'y' (Fill): expected f32[1] as output 0 of the kernel, found f32[2]",
    );
    assert_refused(with("whit", vec![1.0]), "the op has no attribute 'whit'");
}

#[test]
fn an_asynchronous_kernel_ends_on_any_thread() {
    struct Relay(bool);
    impl AsyncKernel for Relay {
        fn start(&self, _: KernelContext, inputs: Vec<Tensor>, done: Completion) {
            if self.0 {
                std::thread::spawn(move || done.finish(Ok(inputs)));
            }
        }
    }
    let mut extensions = Extensions::default();
    extensions
        .add_kernel(KernelDefinition::new("", "Relay", |node| Ok(Asynchronous(Relay(node.int("finishes")? != 0)))));
    assert_eq!(run(&single(&extensions, "Relay", |node| node.attribute("finishes", 1)).unwrap(), &[4.0]), [4.0]);
    assert_refused(single(&extensions, "Relay", |node| node.attribute("finishes", 0)), "dropped its completion");
}

#[test]
fn a_lowering_compiles_with_its_neighbours() {
    let service = service(Mode::Strict, |config| {
        config.extensions.add_lowering(OpSchema::new("", "ScaledHead").attribute("scale", None), &[1], |b| {
            let head = b.slice_along(b.input(0)?, 0, 0..b.constant_input(1)?.values::<i64>()?[0] as usize)?;
            Ok(vec![b.mul(head, b.scalar(ElementType::F32, b.node().float("scale")?)?)?])
        });
    });
    let mut g = Sketch::with_extensions(service.extensions());
    let (negated, count) = (g.op("negated", "Neg", [g.x]), g.constant(Tensor::scalar(2_i64)));
    let y = g.add(Node::new("ScaledHead", [negated, count]).named("y").attribute("scale", 3.0));
    let session = service.session(&g.finish([y])).unwrap();
    assert_eq!((&*parts(&session), run(&session, &[1.0, 2.0, 3.0])), ("[negated y]", vec![-3.0, -6.0]));
}

#[test]
fn custom_calls_run_compiled_and_uncompiled() {
    let shape = [Shape::new(ElementType::F32, &[1])];
    let model = |target| {
        let body = |b: &Builder, x: &[_]| Ok([b.neg(b.custom_call(target, &[5], x, &shape)?[0])?]);
        Model::from_computation("m", Builder::region(shape.clone(), body).unwrap())
    };
    for mode in [Mode::Strict, Mode::Off] {
        let add = |config: &[u8], x: &[Tensor]| Ok(vec![floats(&[x[0].values::<f32>()?[0] + f32::from(config[0])])]);
        let service = service(mode, |config| _ = config.extensions.add_custom_call("add", add));
        assert_eq!(run(&service.session(&model("add")).unwrap(), &[1.0]), [-6.0]);
        assert_refused(service.session(&model("absent")), "no custom call target `absent`");
    }
}

#[test]
fn the_example_plugin_runs() {
    let (folder, library) = (Folder::new(), format!("ops.{}", std::env::consts::DLL_EXTENSION));
    folder.build_plugin("examples/plugin/ops.c", &library);
    let mut extensions = Extensions::default();
    // SAFETY: it is the example.
    unsafe { extensions.load_plugins(folder.path(&library)) }.unwrap();
    let example = |op, limit: Option<f32>| {
        single(&extensions, op, |node| {
            limit.into_iter().fold(node.in_domain("example"), |node, x| node.attribute("limit", x))
        })
    };
    assert_eq!(run(&example("Threshold", Some(2.0)).unwrap(), &[1.0, 2.0, 3.0]), [0.0, 2.0, 3.0]);
    assert_eq!(run(&example("Relay", None).unwrap(), &[1.0, 2.0]), [1.0, 2.0]);
    assert_refused(example("Threshold", None), "attribute 'limit' is missing");

    folder.write("m.onnx", crate::support::onnx_chain(&[("", "Neg"), ("example", "Relay"), ("", "Relu")]));
    folder.save("x.npy", &[("", &floats(&[1.0, -2.0]))]);
    assert_contains(&folder.fail("run m.onnx -i x.npy"), "not supported: example.Relay");
    assert_contains(&folder.succeed("run m.onnx -i x.npy --plugin ."), "[0.0000, 2.0000]");
    assert_contains(
        &folder.succeed(&format!("ops example --plugin {library}")),
        "cpu kernel (priority 0, input 0 f32)",
    );
}

#[test]
fn a_plugin_of_another_version_is_refused() {
    let folder = Folder::new();
    folder.write("future.c", "const unsigned luffer_plugin_version = 2;");
    folder.build_plugin(folder.path("future.c").to_str().unwrap(), "future.so");
    assert_contains(&folder.fail("ops --plugin future.so"), "expected version 1 of the header, found 2");
    assert_contains(&folder.fail("ops --plugin future.c"), "future.c");
}

#[test]
fn a_plugin_of_a_later_header_loads_unless_it_sets_a_new_field() {
    let folder = Folder::new();
    for field in [0, 1] {
        let source = format!(
            r#"#include "luffer_plugin.h"
            const uint32_t luffer_plugin_version = LUFFER_PLUGIN_VERSION;
            void luffer_plugin_init(const luffer_api *api, luffer_context *context) {{
                struct {{ luffer_op op; size_t later; }} grown = {{{{.size = sizeof grown, .name = "Grown"}}, {field}}};
                api->register_op(context, &grown.op);
            }}"#
        );
        folder.build_plugin(folder.write("p.c", source).path("p.c").to_str().unwrap(), &format!("{field}.so"));
    }
    assert_contains(&folder.succeed("ops --plugin 0.so"), "Grown");
    assert_contains(&folder.fail("ops --plugin 1.so"), "only a later release");
}
