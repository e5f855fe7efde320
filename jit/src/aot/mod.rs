//! Ahead-of-time builds: a model becomes an object file, a C header and a Rust wrapper.

mod c_header;
mod compiler;
mod cover;
mod files;
mod function;
mod rust_wrapper;
mod settings;
mod shapes;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use compiler::Compiler;
use function::Function;
use luffer_codegen::object::{self, Platform};
use luffer_hlo::{Result, Tensor, ensure, invalid};
use luffer_runtime::enter;
use shapes::Shapes;

use crate::config::choice;
use crate::{Backend, CpuLevel, Model};

choice! {
    /// The kind of file that holds a build's code and weights.
    Emit {
        /// `NAME.o`.
        Object "object",
        /// `libNAME.a`.
        Static "static",
        /// `libNAME.so`, which needs a C compiler to link it: `CC`, or the target's usual one.
        Shared "shared",
    }
}

/// The settings of an ahead-of-time build.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Build {
    name: String,
    shapes: Shapes,
    signatures: Vec<(String, Shapes)>,
    fetches: Vec<String>,
    emit: Emit,
    target: Option<String>,
    cpus: Vec<CpuLevel>,
    backend: Backend,
}

impl Build {
    /// Settings for the function `NAME_run`, in an object file for this machine.
    pub fn new(name: impl Into<String>) -> Self {
        Self::default().name(name)
    }

    /// The settings in a TOML file, which later calls override.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        enter(|| settings::read(path.as_ref())).map_err(|error| error.at(path.as_ref().display()))
    }

    /// What files, functions and macros are named after: letters, digits and underscores.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Fixes the sizes of an input, or of a symbolic dimension.
    pub fn shape(self, input: impl Into<String>, dims: &[usize]) -> Self {
        self.ranges(input, dims.iter().map(|&size| size..=size))
    }

    /// As [`shape`](Self::shape), with sizes that each call gives. The build then has `NAME_run_sized` as well.
    pub fn ranges(mut self, input: impl Into<String>, dims: impl IntoIterator<Item = RangeInclusive<usize>>) -> Self {
        self.shapes.push((input.into(), dims.into_iter().collect()));
        self
    }

    /// Adds the function `NAME_SIGNATURE_run`, which differs from `NAME_run` in these shapes and shares its weights.
    pub fn signature(mut self, signature: impl Into<String>, shapes: &[(&str, &[usize])]) -> Self {
        let shapes = shapes.iter().map(|&(input, dims)| (input.into(), dims.iter().map(|&size| size..=size).collect()));
        self.signatures.push((signature.into(), shapes.collect()));
        self
    }

    /// The tensors to compute, in place of the model's outputs.
    pub fn fetches(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { fetches: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The kind of file to write.
    pub fn emit(self, emit: Emit) -> Self {
        Self { emit, ..self }
    }

    /// The triple of another machine, such as `aarch64-unknown-linux-gnu`.
    pub fn target(self, triple: impl Into<String>) -> Self {
        Self { target: Some(triple.into()), ..self }
    }

    /// The levels to compile for, of which a call runs the best that its CPU has.
    ///
    /// The default is this machine's level, or the baseline of another architecture.
    pub fn cpus(self, levels: impl IntoIterator<Item = CpuLevel>) -> Self {
        Self { cpus: levels.into_iter().collect(), ..self }
    }

    /// What generates the code, at each of those levels.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Writes the code, `NAME.h` and `NAME.rs`, and returns their paths. A build that fails changes no file.
    pub fn write(&self, model: &Model, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        enter(|| self.compile_into(model, folder.as_ref()))
    }

    fn compile_into(&self, model: &Model, folder: &Path) -> Result<Vec<PathBuf>> {
        self.check_names()?;
        let (name, platform) = (&self.name, Platform::new(self.target.as_deref())?);
        let compiler = Compiler::new(self, model, &platform)?;
        let mut functions = vec![compiler.function(None, &[])?];
        for (signature, shapes) in &self.signatures {
            let function = compiler.function(Some(signature), shapes);
            functions.push(function.map_err(|error| error.at(format_args!("signature '{signature}'")))?);
        }
        rust_wrapper::check_names(&functions)?;
        let mut state = compiler.initial_state();
        state.push(function::description(name, &functions));
        let texts = [("h", c_header::text(name, &platform, &functions)), ("rs", rust_wrapper::text(name, &functions))];
        let exports: Vec<_> = functions.into_iter().map(|Function { export, .. }| export).collect();
        let object = object::write(&platform, name, &exports, &state)?;

        let mut files = files::Staged::new(folder)?;
        match self.emit {
            Emit::Object => files.add(format!("{name}.o"), &object)?,
            Emit::Static => {
                let functions: Vec<_> = exports.iter().flat_map(object::Export::symbols).collect();
                let symbols = functions.iter().map(String::as_str).chain(state.iter().map(|(name, _)| &**name));
                files.add(format!("lib{name}.a"), &object::archive(object, symbols))?;
            }
            Emit::Shared => files.add_shared_library(format!("lib{name}.so"), &object, &platform)?,
        }
        for (extension, text) in texts {
            files.add(format!("{name}.{extension}"), &[Tensor::vector(text.into_bytes())])?;
        }
        files.publish()
    }

    /// For a `build.rs`: compiles the model for Cargo's target, and links it into the crate.
    ///
    /// The crate reaches it through `include!(concat!(env!("OUT_DIR"), "/NAME.rs"))`.
    pub fn link_into_crate(self, model: impl AsRef<Path>) -> Result<()> {
        let variable =
            |name| std::env::var(name).map_err(|_| invalid!("expected to run in a build script, with {name} set"));
        let (folder, path) = (variable("OUT_DIR")?, model.as_ref());
        let model = Model::open(path)?;
        let weight_files = model.graph().into_iter().flat_map(|graph| graph.weight_files());
        for path in weight_files.map(AsRef::as_ref).chain([path]) {
            let text = path.to_str().filter(|text| !text.contains('\n'));
            println!(
                "cargo::rerun-if-changed={}",
                text.ok_or_else(|| invalid!("Cargo cannot watch the path {path:?}"))?
            );
        }
        let build = self.target(variable("TARGET")?).emit(Emit::Static);
        build.write(&model, &folder)?;
        println!("cargo::rustc-link-search=native={folder}");
        println!("cargo::rustc-link-lib=static={}", build.name);
        Ok(())
    }

    fn check_names(&self) -> Result<()> {
        let check = |what: &str, name: &str| {
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            ensure!(
                is_word && name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.len() <= 200,
                "expected a {what} of at most 200 letters, digits and underscores that starts with a letter, found {name:?}"
            );
            Ok(())
        };
        check("name", &self.name)?;
        for (position, (signature, _)) in self.signatures.iter().enumerate() {
            check("signature's name", signature)?;
            let is_repeated =
                self.signatures[..position].iter().any(|(other, _)| other.eq_ignore_ascii_case(signature));
            ensure!(!is_repeated, "two signatures are named '{signature}'");
        }
        Ok(())
    }
}
