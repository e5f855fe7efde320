//! `luffer_options`.

use std::time::Duration;

use luffer_core::{Config, GradientOptions, Model, OpenOptions, Result, Service, Session, SessionOptions};
use luffer_hlo::{ensure, unsupported};

use crate::abi::{Text, Texts};

#[repr(C)]
pub struct Options {
    size: usize,
    mode: Text,
    threads: usize,
    cache_dir: Text,
    signature: Text,
    tags: Texts,
    variables: Texts,
    fetch: Texts,
    dynamic: Texts,
    gradient_of: Text,
    wrt: Texts,
    loss: Text,
    optimizer: Text,
    learning_rate: f64,
}

impl Options {
    /// A struct from any header: what it lacks is zero, and what it has beyond must be.
    ///
    /// # Safety
    /// `given` is null, or has as many bytes as it says.
    pub unsafe fn read(given: *const Self) -> Result<Self> {
        // SAFETY: zeros are null pointers and numbers; the rest is the caller's promise.
        unsafe {
            let mut options: Self = std::mem::zeroed();
            let Some(&size) = given.cast::<usize>().as_ref() else { return Ok(options) };
            ensure!(
                size > 0 && size.is_multiple_of(size_of::<usize>()),
                "expected the size of `luffer_options`, found {size}"
            );
            let (known, rest) =
                std::slice::from_raw_parts(given.cast::<u8>(), size).split_at(size.min(size_of::<Self>()));
            if rest.iter().any(|&byte| byte != 0) {
                return Err(unsupported!("`luffer_options` sets a field that this release does not know"));
            }
            (&raw mut options).cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
            Ok(options)
        }
    }

    pub fn open(&self, read: impl FnOnce(&Service, &OpenOptions) -> Result<Model>) -> Result<Session> {
        let trains = !self.wrt.read()?.is_empty() || self.loss.read()?.is_some() || self.optimizer.read()?.is_some();
        ensure!(!trains || self.gradient_of.read()?.is_some(), "`wrt`, `loss` and `optimizer` need `gradient_of`");
        let mut config = Config::default().with_environment()?;
        config.mode = self.mode.read()?.map_or(Ok(config.mode), str::parse)?;
        config.threads = (self.threads > 0).then_some(self.threads).or(config.threads);
        if let Some(folder) = self.cache_dir.read()? {
            (config.cache_dir, config.cache_min_compile_time) = (Some(folder.into()), Duration::ZERO);
        }
        let service = Service::new(config)?;
        let mut opening = OpenOptions::default();
        opening.signature = self.signature.read()?.map(Into::into);
        opening.tags = self.tags.read()?.into_iter().map(Into::into).collect();
        let mut model = read(&service, &opening)?;
        let variables = self.variables.read()?;
        if !variables.is_empty() {
            model = model.with_variables(variables)?;
        }
        if let Some(of) = self.gradient_of.read()? {
            let mut gradient = GradientOptions::new(of, self.wrt.read()?);
            let rate = if self.learning_rate == 0.0 { 0.001 } else { self.learning_rate as f32 };
            gradient.loss = self.loss.read()?.map(str::parse).transpose()?;
            gradient.optimizer = self.optimizer.read()?.map(|name| name.parse().map(|it| (it, rate))).transpose()?;
            model = service.differentiate(&model, &gradient)?;
        }
        let options = self.fetch.read()?.into_iter().fold(SessionOptions::default(), SessionOptions::fetch);
        let options = self.dynamic.read()?.into_iter().fold(options, |options, name| options.dynamic_size(name, None));
        service.session_with(&model, &options)
    }
}
