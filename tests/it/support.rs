//! What tests of the command share.

use std::path::PathBuf;
use std::process::{Command, Output};

use luffer::{Backend, Config, CpuLevel, Dimension, ElementType, Mode, Tensor, TensorType, files};
use luffer_codegen::{Level, Target};
use tempfile::TempDir;

/// An empty folder in which `luffer` runs, with its cache and without the caller's `LUFFER_*` settings.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn save(&self, name: &str, arrays: &[(&str, &Tensor)]) -> &Self {
        files::write(self.path(name), arrays).unwrap();
        self
    }

    pub fn load(&self, name: &str) -> Vec<Tensor> {
        files::read(self.path(name)).unwrap().into_iter().map(|array| array.tensor).collect()
    }

    /// `source` is a path from the project's root.
    pub fn build_plugin(&self, source: &str, library: &str) {
        let mut cc = Command::new("cc");
        cc.current_dir(env!("CARGO_MANIFEST_DIR"));
        cc.args("-shared -fPIC -pthread -Wall -Werror -I device/include".split(' '));
        assert!(cc.arg(source).arg("-o").arg(self.path(library)).status().unwrap().success());
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_luffer"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("LUFFER_")) {
            command.env_remove(name);
        }
        command
            .current_dir(self.0.path())
            .env("XDG_CACHE_HOME", self.path(".cache"))
            .args(arguments.split_whitespace());
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> String {
        String::from_utf8(self.expect(0, arguments).stdout).unwrap()
    }

    /// The message of a command that must end with status 1.
    #[track_caller]
    pub fn fail(&self, arguments: &str) -> String {
        String::from_utf8(self.expect(1, arguments).stderr).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, status: i32, arguments: &str) -> Output {
        let output = self.command(arguments).output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "luffer {arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        output
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

/// An ONNX model that applies each `(domain, op)` in turn to `t0`, a vector of floats. Node `nI` gives `tI`.
pub fn onnx_chain(ops: &[(&str, &str)]) -> Vec<u8> {
    fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
        let length = content.as_ref().len();
        [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8], content.as_ref()].concat()
    }
    let float_vector = field(1, [vec![0x08, 1], field(2, field(1, field(2, "length")))].concat());
    let port = |index: usize| [field(1, format!("t{index}")), field(2, &float_vector)].concat();
    let mut graph = [field(11, port(0)), field(12, port(ops.len()))].concat();
    for (index, (domain, op)) in (1..).zip(ops) {
        let names = [(1, format!("t{}", index - 1)), (2, format!("t{index}")), (3, format!("n{index}"))];
        graph.extend(field(
            1,
            [names.map(|(number, name)| field(number, name)).concat(), field(4, op), field(7, domain)].concat(),
        ));
    }
    let opset = |domain: &str, version: u8| field(8, [field(1, domain), vec![0x10, version]].concat());
    [vec![0x08, 8], field(7, graph), opset("", 17), opset("example", 1)].concat()
}

/// The settings that compile for a target which this CPU runs.
pub fn strict_for(target: Target) -> Config {
    let mut config = Config::new(Mode::Strict);
    config.cpu = match target.level() {
        Level::Baseline | Level::Neon => CpuLevel::Baseline,
        Level::Avx2 => CpuLevel::Avx2,
        Level::Avx512 => CpuLevel::Avx512,
        Level::Avx2Vnni => CpuLevel::Avx2Vnni,
        Level::Avx512Vnni => CpuLevel::Avx512Vnni,
        Level::NeonDotProd => CpuLevel::DotProd,
        Level::NeonI8mm => CpuLevel::I8mm,
    };
    config.backend = if target.is_wide() { Backend::Auto } else { Backend::Cranelift };
    config
}

pub fn wave(dims: &[usize]) -> Tensor {
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|at: usize| (at as f32).sin()).collect()).unwrap()
}

/// A type of f32 with these sizes or symbols, such as `batch 3`.
pub fn floats(dims: &str) -> TensorType {
    let dimension = |word: &str| word.parse().map_or_else(|_| Dimension::Symbol(word.into()), Dimension::Fixed);
    TensorType::new(ElementType::F32, dims.split(' ').map(dimension))
}

/// The tensors are of f32, and differ by no more than another order of summation does.
#[track_caller]
pub fn assert_close(found: &[Tensor], expected: &[Tensor]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found.shape(), expected.shape());
        for (found, expected) in found.view::<f32>().iter().zip(&*expected.view::<f32>()) {
            let is_close = (found - expected).abs() <= 1e-4 * expected.abs().max(1.0);
            assert!(is_close || found.is_nan() && expected.is_nan(), "expected {expected}, found {found}");
        }
    }
}
