//! TensorFlow graphs. The expected values in `ops.txt` are TensorFlow 2.22's.

mod malformed;
mod notation;
mod saved;

use luffer::{Config, Mode, Model, Result, Service, Session, SessionOptions, Tensor};
use notation::{Case, tensor};

use crate::support::{Folder, assert_contains};

fn cases() -> impl Iterator<Item = &'static str> {
    [include_str!("ops.txt"), include_str!("control.txt")].into_iter().flat_map(|file| file.split("\n\n"))
}

fn case_about(title: &str) -> Case {
    Case::new(cases().find(|case| case.lines().next().unwrap().contains(title)).unwrap())
}

fn service(mode: Mode) -> Service {
    Service::new(Config::new(mode)).unwrap()
}

fn open(file: &str, content: impl AsRef<[u8]>) -> Result<Model> {
    Model::open(Folder::new().write(file, content).path(file))
}

impl Case {
    fn session(&self, service: &Service) -> Result<Session> {
        let options = self.expected.iter().fold(SessionOptions::default(), |options, (name, _)| options.fetch(name));
        service.session_with(&open("graph.pbtxt", &self.graph)?, &options)
    }

    fn inputs(&self, session: &Session) -> Vec<Tensor> {
        let feed = |name: &str| self.feeds.iter().find(|(other, _)| other == name).map(|(_, value)| value.clone());
        session.inputs().iter().filter_map(|port| feed(&port.name)).collect()
    }

    /// Gives the session, for its statistics.
    #[track_caller]
    fn check(&self, mode: Mode) -> Session {
        let session = self.session(&service(mode)).unwrap();
        for ((name, expected), found) in self.expected.iter().zip(session.run(&self.inputs(&session)).unwrap()) {
            assert_eq!(found.shape(), expected.shape(), "{name} in mode {mode:?}");
            let (found, expected) = (found.to_f64s(), expected.to_f64s());
            let agree =
                |(x, y): (&f64, &f64)| x == y || (x - y).abs() <= 2e-5 * y.abs().max(1.0) || x.is_nan() && y.is_nan();
            let is_close = found.iter().zip(&expected).all(agree);
            assert!(is_close, "{name} in mode {mode:?}: expected {expected:?}, found {found:?}");
        }
        session
    }

    /// The ops of each cluster's HLO.
    fn lowered(&self) -> Vec<Vec<&'static str>> {
        let session = self.session(&service(Mode::Strict)).unwrap();
        let clusters = session.lower(&self.inputs(&session)).unwrap();
        clusters
            .iter()
            .map(|cluster| cluster.computation.instructions().iter().map(|i| i.op.name()).collect())
            .collect()
    }
}

#[test]
fn graphs_give_their_values_on_both_paths() {
    for case in cases().map(Case::new) {
        assert!(!case.expected.is_empty());
        case.check(Mode::Off);
        case.check(Mode::Strict);
    }
}

#[test]
fn loops_compile_whole() {
    for title in ["A loop over x[i]", "Collatz", "A variable that a loop writes"] {
        let clusters = case_about(title).lowered();
        assert!(clusters.len() == 1 && clusters[0].contains(&"while"), "{title}: {clusters:?}");
    }
}

#[test]
fn an_atrous_convolution_is_one_instruction() {
    let mut case = case_about("atrous");
    case.expected.retain(|(name, _)| name == "y");
    assert_eq!(case.lowered(), [["convolution"]]);
}

#[test]
fn a_loop_whose_state_grows_runs_on_the_host() {
    let case = Case::new(
        "function more(x) -> less:z:0
         size = Size(x)
         limit = i32[] 3
         less = Less(size:output:0, limit:output:0)
         end
         function step(x) -> longer:output:0
         axis = i32[] 0
         longer = ConcatV2(x, x, axis:output:0)
         end
         x = f32[1] 5
         y = While(x) cond{func{name:'more'}} body{func{name:'step'}}
         => y f32[4] 5 5 5 5",
    );
    case.check(Mode::Off);
    case.check(Mode::Strict);
}

#[test]
fn by_default_what_nothing_reads_is_fetched() {
    let case = Case::new(
        "spare = f32[] 0
         text = Const() value{tensor{dtype:DT_STRING,string_val:'message'}}
         x = f32[2] 3 3
         other = f32[] 0
         distinct = Unique(x)
         y = Neg(other, ^check)
         check = Assert(x, text)",
    );
    let model = open("graph.pbtxt", &case.graph).unwrap();
    let names = |ports: &[luffer::Port]| ports.iter().map(|port| port.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(model.outputs()), ["distinct", "distinct:1", "y"]);
    let service = service(Mode::Off);
    assert!(service.session_with(&model, &SessionOptions::default().feed("spare")).is_ok());
    assert_eq!(names(service.session(&model).unwrap().inputs()), ["x", "other"]);
    assert_eq!(
        names(service.session_with(&model, &SessionOptions::default().fetch("y:0")).unwrap().inputs()),
        ["other"]
    );
}

#[test]
fn a_variable_starts_as_its_initializer_says_and_keeps_its_value() {
    let case = Case::new(
        "v = VarHandleOp() dtype{type:DT_INT32} shared_name{s:'v'}
         five = i32[] 5
         initializer = AssignVariableOp(v, five)
         step = AssignAddVariableOp(v, five)
         y = ReadVariableOp(v, ^step)
         => y i32[] 10",
    );
    for mode in [Mode::Off, Mode::Strict] {
        assert_eq!(case.check(mode).run(&[]).unwrap(), [Tensor::scalar(15)]);
    }
}

#[test]
fn random_ops_draw_anew_in_each_run() {
    let case = Case::new("shape = i32[1] 4000 \n y = RandomStandardNormal(shape) dtype{type:DT_FLOAT} seed{i:1}");
    let session = case.session(&service(Mode::Strict)).unwrap();
    let [first, second] = [(); 2].map(|()| session.run(&[]).unwrap()[0].to_f64s());
    assert_ne!(first, second);
    let variance = first.iter().map(|x| x * x).sum::<f64>() / 4000.0;
    assert!((variance - 1.0).abs() < 0.1, "{variance}");
}

#[test]
fn constants_may_be_shorter_than_their_shape() {
    Case::new(
        "a = Const() value{tensor{dtype:DT_FLOAT,tensor_shape{dim{size:5}},float_val:[1,2.5f]}}
         b = Const() value{tensor{dtype:DT_INT64,tensor_shape{dim{size:2}}}}
         c = Const() value{tensor{dtype:DT_HALF,tensor_shape{dim{size:2}},half_val:0x3c00}}
         d = Const() value{tensor{dtype:DT_INT16,tensor_shape{dim{size:2}},tensor_content:'\\377\\xff'\"\\n\\0\"}}
         e = Const() value{tensor{dtype:DT_BOOL,tensor_shape{dim{size:3}},bool_val:[false,true]}}
         => a f32[5] 1 2.5 2.5 2.5 2.5
         => b i64[2] 0 0
         => c f16[2] 1 1
         => d i16[2] -1 10
         => e bool[3] 0 1 1",
    )
    .check(Mode::Off);
}

#[test]
fn text_and_binary_read_alike() {
    let text = "\u{feff}# A comment\r\nnode: < name: 'é x'; op: \"Place\" 'holder' device: '/gpu:0'\r\n\
        attr [{ key: 'dtype', value { type: 1 } }] experimental_debug_info { original_node_names: ['a', 'b'] } >\r\n\
        node { name: 'y' op: 'Neg' input: '\\303\\251 x:0' }";
    let binary = b"\n\x20\n\x04\xc3\xa9 x\x12\x0bPlaceholder\x2a\x0b\n\x05dtype\x12\x02\x30\x01\
        \n\x0e\n\x01y\x12\x03Neg\x1a\x04\xc3\xa9 x";
    for model in [open("a.PBTXT", text), open("a.pb", text), open("a.pb", binary)] {
        let session = service(Mode::Off).session(&model.unwrap()).unwrap();
        let outputs = session.run_named([("é x", tensor("f32[] 2").unwrap())]).unwrap();
        assert_eq!(outputs, [Tensor::scalar(-2_f32)]);
    }
}

#[test]
fn models_in_other_forms_are_told_what_to_do() {
    let folder = Folder::new();
    folder.write("renamed.pb", b"\x08\x01\x12\x00").write("net.keras", "PK");
    assert_contains(&folder.fail("info renamed.pb"), "name it saved_model.pb");
    assert_contains(&folder.fail("info net.keras"), ".export(FOLDER)");
}
