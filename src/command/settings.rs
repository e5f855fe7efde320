//! The options that all subcommands share.

use std::path::PathBuf;

use clap::Arg;
use clap::builder::FalseyValueParser;
use luffer::{Backend, Config, CpuLevel, Mode, Result, Service};
use luffer_hlo::invalid;
use luffer_jit::disk::Folder;
use luffer_jit::environment::byte_count;

use crate::command::parse;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options", mut_args(ignore_empty_variable))]
pub struct Settings {
    /// When to compile; `off` never does [default: auto, but strict for `test`]
    #[arg(long, env = "LUFFER_MODE", value_parser = parse::choice(Mode::ALL, Mode::name))]
    pub mode: Option<Mode>,
    /// How many threads a kernel may use [default: all that the process may]
    #[arg(long, env = "LUFFER_THREADS", value_name = "N", value_parser = parse::thread_count())]
    pub threads: Option<usize>,
    /// The instructions that generated code may use
    #[arg(long, env = "LUFFER_CPU", default_value = "native", value_parser = parse::choice(CpuLevel::ALL, CpuLevel::name))]
    pub cpu: CpuLevel,
    /// `cranelift` compiles everything with Cranelift, whose vectors have 128 bits [default: auto]
    #[arg(long, env = "LUFFER_BACKEND", value_parser = parse::choice(Backend::ALL, Backend::name))]
    pub backend: Option<Backend>,
    /// Where compiled code is kept between processes [default for `run`, `serve` and `cache`: ~/.cache/luffer]
    #[arg(long, env = "LUFFER_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// Neither read nor write the disk cache
    #[arg(long, env = "LUFFER_NO_CACHE", value_parser = FalseyValueParser::new())]
    pub no_cache: bool,
    /// The most that the disk cache may hold, such as 500M or 2GiB [default: 1GiB]
    #[arg(long, env = "LUFFER_CACHE_LIMIT", value_name = "SIZE", value_parser = byte_count)]
    pub cache_limit: Option<u64>,
    /// Read the disk cache, and never change it
    #[arg(long, env = "LUFFER_CACHE_READ_ONLY", value_parser = FalseyValueParser::new())]
    pub cache_read_only: bool,
    /// Load code from a cache folder that other users may write to
    #[arg(long, env = "LUFFER_CACHE_SHARED", value_parser = FalseyValueParser::new())]
    pub cache_shared: bool,
    /// A second level of the cache, which a fleet shares: s3://BUCKET[/PREFIX] or file:///FOLDER; it needs the 64
    /// hexadecimal digits of LUFFER_CACHE_KEY
    #[arg(long, env = "LUFFER_CACHE_REMOTE", value_name = "URL")]
    pub cache_remote: Option<String>,
    /// Read that level, and never change it
    #[arg(long, env = "LUFFER_CACHE_REMOTE_READ_ONLY", value_parser = FalseyValueParser::new())]
    pub cache_remote_read_only: bool,
    /// Fail on an index out of range in an ONNX or TensorFlow gather or scatter, rather than clamp or skip it
    #[arg(long, env = "LUFFER_CHECK_INDICES", value_parser = FalseyValueParser::new())]
    pub check_indices: bool,
    /// Load ops and kernels from a shared library, or from each one in a folder
    #[arg(long, value_name = "FILE_OR_FOLDER")]
    pub plugin: Vec<PathBuf>,
}

impl Settings {
    pub fn config(&self) -> Result<Config> {
        let mut config = Config::new(self.mode.unwrap_or_default());
        (config.threads, config.cpu) = (self.threads, self.cpu);
        config.backend = self.backend.unwrap_or_default();
        config.cache_dir = self.cache_dir.clone().filter(|_| !self.no_cache);
        config.cache_dir_bytes = self.cache_limit();
        (config.cache_read_only, config.cache_shared) = (self.cache_read_only, self.cache_shared);
        config.cache_remote.clone_from(&self.cache_remote);
        // It has no flag, which other users could read.
        config.cache_key = std::env::var("LUFFER_CACHE_KEY").ok().filter(|key| !key.is_empty());
        config.cache_remote_read_only = self.cache_remote_read_only;
        config.check_indices = self.check_indices;
        for path in &self.plugin {
            // SAFETY: the user asked for this library by name.
            unsafe { config.extensions.load_plugins(path) }?;
        }
        Ok(config)
    }

    pub fn service(&self) -> Result<Service> {
        Service::new(self.config()?)
    }

    /// Settings that have a disk cache even if no folder is named.
    pub fn caching_config(&self) -> Result<Config> {
        self.config().map(|config| if self.no_cache { config } else { config.with_disk_cache() })
    }

    pub fn cache_folder(&self) -> Result<PathBuf> {
        let path = self.cache_dir.clone().or_else(Folder::default_path);
        path.ok_or_else(|| invalid!("there is no home folder to keep the cache in; give --cache-dir"))
    }

    pub fn cache_limit(&self) -> u64 {
        self.cache_limit.unwrap_or_else(|| Config::default().cache_dir_bytes)
    }
}

/// Scripts often unset a variable by emptying it.
fn ignore_empty_variable(option: Arg) -> Arg {
    let is_empty = option.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { option.env(None) } else { option }
}
