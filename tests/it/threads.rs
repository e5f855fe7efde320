//! Callers whose threads have little stack, or floating-point flags of their own.

use std::sync::Arc;

use luffer::aot::Build;
use luffer::device::{Cpu, Device, Launch, Stream};
use luffer::graph::{GraphBuilder, Node};
use luffer::hlo::Builder;
use luffer::{ElementType, Mode, Model, RunOptions, Session, Shape, Tensor, files};

use crate::graphs::{Sketch, floats, kernel, service, session};
use crate::support::{Folder, assert_contains};

/// Runs `body`, and drops all that it made, within musl's default stack.
fn on_a_small_thread(body: impl FnOnce() + Send) {
    std::thread::scope(|scope| drop(std::thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, body)));
}

/// Runs a model in every mode until it is compiled, then explains it and builds an object of it.
fn check_every_way(model: &Model, inputs: &[Tensor], expected: &Tensor) {
    for &mode in Mode::ALL {
        let session = session(mode, model);
        for _ in 0..2 {
            assert!(session.run(inputs).unwrap()[0] == *expected, "{mode}");
            session.service().wait_for_compiles();
        }
        assert_eq!(session.service().stats().total.failed_compiles, 0);
    }
    session(Mode::Strict, model).explain(Some(inputs)).unwrap();
    Build::new("f").write(model, Folder::new().path("")).unwrap();
}

/// Each of `depth` loops runs the next once, and the innermost negates `%x`.
fn nested_loops(depth: usize) -> String {
    let mut body = format!("%y{depth} = stablehlo.negate %x{depth} : tensor<i32>");
    for level in (0..depth).rev() {
        let inner = level + 1;
        body = format!(
            "%y{level} = stablehlo.while(%x{inner} = %x{level}) : tensor<i32> cond {{
               %more = stablehlo.compare GT, %x{inner}, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
               stablehlo.return %more : tensor<i1>
             }} do {{ {body} stablehlo.return %y{inner} : tensor<i32> }}"
        );
    }
    format!(
        "func.func @main(%x0: tensor<i32>) -> tensor<i32> {{
           %zero = stablehlo.constant dense<0> : tensor<i32>
           {body} return %y0 : tensor<i32>
         }}"
    )
}

#[test]
fn regions_nest_to_their_limit_on_a_small_thread() {
    on_a_small_thread(|| {
        let model = Model::parse("loops", &nested_loops(100)).unwrap();
        check_every_way(&model, &[Tensor::scalar(3)], &Tensor::scalar(-3));

        let lowered = session(Mode::Off, &model).lower(&[Tensor::scalar(3)]).unwrap().remove(0).computation;
        let reread = Model::parse("text", &lowered.to_string()).unwrap();
        assert_eq!(session(Mode::Off, &reread).run(&[Tensor::scalar(3)]).unwrap(), [Tensor::scalar(-3)]);

        let folder = Folder::new();
        for disk_hits in [0, 1] {
            let service = service(Mode::Strict, |config| config.cache_dir = Some(folder.path("cache")));
            service.session(&model).unwrap().run(&[Tensor::scalar(3)]).unwrap();
            assert_eq!(service.stats().total.disk_hits, disk_hits);
        }

        let too_deep = Model::parse("loops", &nested_loops(126)).unwrap();
        assert_contains(&session(Mode::Strict, &too_deep).run(&[Tensor::scalar(3)]).unwrap_err().message, "100");
        assert_contains(&Model::parse("loops", &nested_loops(200)).unwrap_err().message, "levels of nesting");
    });
}

/// `depth` conditionals within one another, around a negation.
fn nested_graphs(depth: usize, node: fn(Node) -> Node) -> Model {
    let build = |inner: Option<&Model>| {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", &Shape::scalar(ElementType::I32)).unwrap();
        let y = match inner {
            None => graph.add(Node::new("Neg", [x])),
            Some(inner) => {
                let choice = graph.add(Node::new("Cast", [x]).attribute("to", 9)).unwrap();
                let mut other = GraphBuilder::new();
                let same = other.input("x", &Shape::scalar(ElementType::I32)).unwrap();
                let other = other.finish("other", [same]).unwrap();
                let conditional = Node::new("If", [choice]).capturing([x]);
                graph.add(node(conditional.subgraph("then_branch", inner).subgraph("else_branch", &other)))
            }
        };
        graph.finish("graph", [y.unwrap()]).unwrap()
    };
    (0..depth).fold(build(None), |inner, _| build(Some(&inner)))
}

#[test]
fn subgraphs_nest_to_their_limit_on_a_small_thread() {
    on_a_small_thread(|| {
        check_every_way(&nested_graphs(32, |node| node), &[Tensor::scalar(3)], &Tensor::scalar(-3));
        let on_the_host = session(Mode::Strict, &nested_graphs(32, Node::uncompiled));
        assert_eq!(on_the_host.run(&[Tensor::scalar(3)]).unwrap(), [Tensor::scalar(-3)]);
    });
}

#[test]
fn kernels_with_large_frames_and_tensor_files_work_on_a_small_thread() {
    let text = "hlo 1 @main(%x: f32[4,256,64]) {
      %scores = dot(%x, %x) lhs_batch=[0] rhs_batch=[0] lhs_contracting=[2] rhs_contracting=[2] element=f32
      %y = dot(%scores, %x) lhs_batch=[0] rhs_batch=[0] lhs_contracting=[2] rhs_contracting=[1] element=f32
      return %y
    }";
    let full = |value: f32| Tensor::from_vec(&[4, 256, 64], vec![value; 1 << 16]).unwrap();
    on_a_small_thread(|| {
        let folder = Folder::new();
        folder.write("m.hlo", text);
        for name in ["x.npy", "x.npz", "x.safetensors"] {
            files::write(folder.path(name), &[("x", &full(1.0))]).unwrap();
            assert!(folder.load(name) == [full(1.0)]);
        }
        check_every_way(&Model::open(folder.path("m.hlo")).unwrap(), &[full(1.0)], &full(16384.0));
    });
}

/// Subnormals are flushed, rounding is towards zero, and invalid operations and overflows trap.
#[cfg(target_arch = "x86_64")]
const ODD_FLAGS: u64 = 0xfb40;
#[cfg(target_arch = "aarch64")]
const ODD_FLAGS: u64 = 0x1c0_0000;

/// Sets the thread's flags, and gives those that it had.
fn swap_flags(flags: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: the tests do no arithmetic of their own until they have set the flags back.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut before, in(reg) &raw const flags);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) before, in(reg) flags);
    }
    before
}

#[track_caller]
fn with_odd_flags<T>(body: impl FnOnce() -> T) -> T {
    let own = swap_flags(ODD_FLAGS);
    let result = body();
    assert_eq!(swap_flags(own), ODD_FLAGS, "the caller's flags have changed");
    result
}

/// Values whose squares are subnormal, round up and overflow, and those squares. There are enough for several threads.
fn squares() -> [Tensor; 2] {
    let x = [1e-20_f32, 0.1, 1e30, 1e-40].repeat(1 << 16);
    [floats(&x), Tensor::vector(x.iter().map(|x| x * x).collect())]
}

fn square() -> Model {
    let mut g = Sketch::new();
    let y = g.op("y", "Mul", [g.x, g.x]);
    g.finish([y])
}

#[test]
fn the_callers_flags_reach_no_result_and_no_thread() {
    let [x, expected] = squares();
    for &mode in Mode::ALL {
        let results = with_odd_flags(|| {
            let service = service(mode, |config| config.threads = Some(3));
            let (session, stream) = (service.session(&square()).unwrap(), Stream::new(service.devices()[0].clone()));
            let mut results = session.run_async(vec![x.clone()], &RunOptions::default()).wait().unwrap();
            for _ in 0..5 {
                results.extend(session.run(std::slice::from_ref(&x)).unwrap());
                results.extend(stream.launch(Launch::new(session.kernel(), vec![x.clone()])).wait().unwrap());
                service.wait_for_compiles();
            }
            results
        });
        assert!(results.iter().all(|result| *result == expected), "{mode}");
    }
}

#[test]
fn the_callers_flags_reach_no_constant_and_no_cache_entry() {
    let text = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %a = stablehlo.constant dense<[1.0e-20, 1.0e-40, 0.1]> : tensor<3xf32>
      %b = stablehlo.constant dense<[1.0e-20, 1.0, 0.1]> : tensor<3xf32>
      %folded = stablehlo.multiply %a, %b : tensor<3xf32>
      %y = stablehlo.multiply %x, %folded : tensor<3xf32>
      return %y : tensor<3xf32>
    }";
    let (folder, ones) = (Folder::new(), [floats(&[1.0; 3])]);
    let expected = [floats(&[1e-20 * 1e-20, 1e-40, 0.1 * 0.1])];
    let open = || {
        let service = service(Mode::Strict, |config| config.cache_dir = Some(folder.path("cache")));
        service.session(&Model::parse("m", text).unwrap()).unwrap()
    };
    assert_eq!(with_odd_flags(|| open().run(&ones).unwrap()), expected);
    let later = open();
    assert_eq!(later.run(&ones).unwrap(), expected);
    assert_eq!(later.service().stats().total.disk_hits, 1);

    let object = |name| {
        let paths = Build::new("f").write(&Model::parse("m", text).unwrap(), folder.path(name)).unwrap();
        std::fs::read(&paths[0]).unwrap()
    };
    assert!(with_odd_flags(|| object("odd")) == object("plain"));
}

#[test]
fn users_code_gets_the_default_flags_and_cannot_leave_others() {
    let [x, expected] = squares();
    let meddle = |x: &Tensor| {
        assert_ne!(swap_flags(ODD_FLAGS), ODD_FLAGS);
        Ok(x.clone())
    };
    let (b, parameters) = Builder::new([x.shape().clone()]).unwrap();
    let same = b.custom_call("meddle", &[], &parameters, &[x.shape().clone()]).unwrap()[0];
    let y = b.mul(same, same).unwrap();
    let program = Model::from_computation("m", b.finish([y]).unwrap());
    for mode in [Mode::Strict, Mode::Off] {
        let device = Arc::new(Cpu::new("cpu", 3));
        let service = service(mode, |config| {
            config.devices.push(device.clone());
            config.extensions.add_kernel(kernel("Meddle", meddle));
            config.extensions.add_custom_call("meddle", move |_, operands| Ok(vec![meddle(&operands[0])?]));
        });
        let mut g = Sketch::with_extensions(service.extensions());
        let same = g.op("same", "Meddle", [g.x]);
        let y = g.op("y", "Mul", [same, same]);
        let sessions: [Session; 2] = [&g.finish([y]), &program].map(|model| service.session(model).unwrap());
        for session in sessions {
            let results = with_odd_flags(|| {
                device.resources().parallel_for(100, |_| drop(meddle(&x)));
                session.run(std::slice::from_ref(&x)).unwrap()
            });
            assert!(results[0] == expected, "{mode}");
        }
    }
}
