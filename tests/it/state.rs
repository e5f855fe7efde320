//! Outputs that are tied to inputs.

use luffer::graph::{GraphBuilder, Node};
use luffer::{
    CancelToken, Config, ElementType, Mode, Model, RunOptions, Service, Session, SessionOptions, Shape, State, Tensor,
};
use luffer_codegen::{Target, test_each_target};

use crate::support::{assert_close, assert_contains, floats, strict_for, wave};

const TIES: &[(&str, &str)] = &[("present.*", "past.*")];

/// Attention of each new row to all rows so far, in two heads.
pub fn decoder() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", floats("batch 2 new 24")).unwrap();
    let past = graph.input("past.keys", floats("batch 2 past 24")).unwrap();
    let keys = graph.add(Node::new("Concat", [past, x]).attribute("axis", 2_i64).named("present.keys")).unwrap();
    let transposed = graph.add(Node::new("Transpose", [keys]).attribute("perm", vec![0_i64, 1, 3, 2])).unwrap();
    let scores = graph.add(Node::new("MatMul", [x, transposed])).unwrap();
    let shares = graph.add(Node::new("Softmax", [scores])).unwrap();
    let y = graph.add(Node::new("MatMul", [shares, keys]).named("y")).unwrap();
    graph.finish("decoder", [y, keys]).unwrap()
}

fn rows(batch: usize, count: usize, seed: usize) -> Tensor {
    let values = (0..batch * 2 * count * 24).map(|at| ((at + 31 * seed) as f32).sin() / 2.0);
    Tensor::from_vec(&[batch, 2, count, 24], values.collect()).unwrap()
}

/// A state, beside the same thing done by hand on the evaluator.
#[derive(Clone)]
struct Twins {
    state: State,
    reference: Session,
    past: Tensor,
}

impl Twins {
    fn new(session: &Session, batch: usize) -> Self {
        let reference = Service::new(Config::new(Mode::Off)).unwrap().session(session.model()).unwrap();
        Self { state: session.state(TIES).unwrap(), reference, past: rows(batch, 0, 0) }
    }

    #[track_caller]
    fn step(&mut self, count: usize, seed: usize) {
        let x = rows(self.past.dims()[0], count, seed);
        let mut expected = self.reference.run(&[x.clone(), self.past.clone()]).unwrap();
        self.past = expected.remove(1);
        assert_close(&self.state.run(&[x]).unwrap(), &expected);
    }

    #[track_caller]
    fn check(&self) {
        assert_eq!(self.state.get("past.keys").unwrap().as_ref(), Some(&self.past));
    }
}

test_each_target!(a_state_gives_what_passing_the_outputs_back_does);

fn a_state_gives_what_passing_the_outputs_back_does(target: Target) {
    let session = Service::new(strict_for(target)).unwrap().session(&decoder()).unwrap();
    let mut twins = Twins::new(&session, 3);
    [5, 1, 1, 1, 20, 1, 7, 1, 1].into_iter().enumerate().for_each(|(seed, count)| twins.step(count, seed));
    twins.check();
    assert_eq!(session.service().stats().total.failed_compiles, 0);
}

#[test]
fn a_step_allocates_only_its_own_output() {
    let session = Service::new(Config::new(Mode::Strict)).unwrap().session(&decoder()).unwrap();
    let mut state = session.state(TIES).unwrap();
    state.set("past.keys", rows(1, 2000, 0)).unwrap();
    let memory = || session.service().devices()[0].resources().allocator_stats();
    (0..3).for_each(|seed| _ = state.run(&[rows(1, 1, seed)]).unwrap());
    let before = memory();
    (0..20).for_each(|seed| _ = state.run(&[rows(1, 1, seed)]).unwrap());
    assert_eq!(memory().allocations - before.allocations, 20);
    assert_eq!(state.get("past.keys").unwrap().unwrap().dims(), [1, 2, 2023, 24]);
}

#[test]
fn clones_part_ways_and_a_failed_run_or_a_reset_does_what_it_says() {
    let session = Service::new(Config::default()).unwrap().session(&decoder()).unwrap();
    let mut trunk = Twins::new(&session, 1);
    (0..40).for_each(|seed| trunk.step(1, seed));
    let mut branch = trunk.clone();
    for seed in 0..3 {
        branch.step(1, 100 + seed);
        trunk.step(1, 200 + seed);
    }
    let cancelled = CancelToken::new();
    cancelled.cancel();
    trunk.state.run_with(vec![rows(1, 1, 0)], &RunOptions::default().with_cancel(cancelled)).unwrap_err();
    assert_contains(&trunk.state.run(&[wave(&[3])]).unwrap_err().message, "input 'x': expected");
    trunk.step(1, 7);
    [&trunk, &branch].into_iter().for_each(Twins::check);

    trunk.state.reset();
    trunk.past = rows(2, 0, 0);
    trunk.step(3, 0);
    assert_eq!(
        session.state(&[("present.*", "old.*")]).unwrap_err().message,
        "no input is named 'old.keys'; expected x, past.keys"
    );
}

#[test]
fn sixty_four_states_run_from_eight_threads() {
    let session = Service::new(Config::new(Mode::Strict)).unwrap().session(&decoder()).unwrap();
    let mut prompt = Twins::new(&session, 1);
    [25, 1, 1].into_iter().for_each(|count| prompt.step(count, 0));
    let mut all = vec![prompt; 64];
    std::thread::scope(|scope| {
        for (thread, own) in all.chunks_mut(8).enumerate() {
            scope.spawn(move || (0..80).for_each(|turn| own[turn % 8].step(1, 100 * thread + turn)));
        }
    });
    all.iter().for_each(Twins::check);
}

#[test]
fn a_donated_state_of_fixed_size_is_updated_where_it_is() {
    let mut graph = GraphBuilder::new();
    let [x, total] = ["x", "past.total"].map(|name| graph.input(name, &Shape::new(ElementType::F32, &[4])).unwrap());
    let sum = graph.add(Node::new("Add", [total, x]).named("present.total")).unwrap();
    let options = SessionOptions::default().donate("past.total");
    let session =
        Service::new(Config::new(Mode::Strict)).unwrap().session_with(&graph.finish("sum", [sum]).unwrap(), &options);
    let mut state = session.unwrap().state(TIES).unwrap();
    let mut step = || {
        state.run(&[Tensor::vector(vec![1.0_f32; 4])]).unwrap();
        let total = state.get("past.total").unwrap().unwrap();
        (total.values::<f32>().unwrap()[0], total.bytes().as_ptr())
    };
    let (first, second) = (step(), step());
    assert_eq!((first.0, second), (1.0, (2.0, first.1)));
}

#[test]
fn strings_cannot_be_tied() {
    let mut graph = GraphBuilder::new();
    let past = graph.input("past", &Shape::new(ElementType::String, &[1])).unwrap();
    let present = graph.add(Node::new("Identity", [past]).named("present")).unwrap();
    let session = Service::global().unwrap().session(&graph.finish("echo", [present]).unwrap()).unwrap();
    assert_contains(&session.state(&[("present", "past")]).unwrap_err().message, "a state holds only numbers");
}
