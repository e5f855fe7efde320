//! `luffer serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use luffer::{Result, Service};
use luffer_hlo::{ensure, invalid};
use luffer_jit::environment::{byte_count, switch};
use luffer_server::{Limits, Options, Tls};
use tracing::level_filters::LevelFilter;

use crate::command::job::SizeArgs;
use crate::command::settings::Settings;
use crate::command::{parse, process};

/// Serve models over the Open Inference Protocol, by REST and gRPC
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer serve model.onnx
  luffer serve models --http 0.0.0.0:8080 --grpc 0.0.0.0:8081 --token-file token
  luffer serve models --cache-remote s3://fleet/code")]
pub struct Args {
    /// A model, a folder of models, or a folder in Triton's layout
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Where REST, /metrics and /cache are served; a port alone is on loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8000")]
    http: String,
    /// Where gRPC is served
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8001")]
    grpc: String,
    /// What clients call the model, if there is just one
    #[arg(long)]
    name: Option<String>,
    /// Let clients load, reload and unload the models under these paths
    #[arg(long)]
    allow_loading: bool,
    /// A file with the bearer token that requests must carry; LUFFER_TOKEN may hold the token instead
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve both ports over TLS, with this chain of certificates (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Clamp or skip an index out of range, which is otherwise an error here
    #[arg(long, conflicts_with = "check_indices")]
    clamp_indices: bool,
    /// The least that is logged: error, warn, info, or debug for each request
    #[arg(long, env = "LUFFER_LOG", value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    #[command(flatten)]
    sizes: SizeArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// The bytes of one request
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = byte_count)]
    max_request_bytes: u64,
    /// The elements of one request's inputs
    #[arg(long, value_name = "N", default_value_t = 1 << 26, value_parser = count())]
    max_elements: usize,
    /// The results and workspace of one run
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = byte_count)]
    max_memory: u64,
    /// The bytes of all requests and responses that are under way
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = byte_count)]
    max_buffered_bytes: u64,
    /// The requests that may wait for one model
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = count())]
    max_queue: usize,
    /// Open connections; idle ones give way to new ones
    #[arg(long, value_name = "N", default_value_t = 768, value_parser = count())]
    max_connections: usize,
    /// Sequences that have not ended
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count())]
    max_sequences: usize,
    /// The seconds of compiling that requests may cause in each second; one connection gets a quarter of them
    #[arg(long, value_name = "SHARE", default_value_t = 0.5, value_parser = parse::share)]
    max_compile_share: f64,
    /// The time from a request's header to its answer
    #[arg(long, env = "LUFFER_TIMEOUT", value_name = "SECONDS", default_value = "60", value_parser = parse::seconds)]
    timeout: Duration,
    /// How long a connection or a sequence may go without a request
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse::seconds)]
    idle_timeout: Duration,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

impl Args {
    pub fn run(self) -> Result<()> {
        process::survive_closed_sockets();
        let log = tracing_subscriber::fmt().json().flatten_event(true).with_target(false).log_internal_errors(false);
        _ = log.with_max_level(self.log).with_writer(std::io::stderr).try_init();

        let mut config = self.settings.caching_config()?;
        let asked = std::env::var("LUFFER_CHECK_INDICES").ok().filter(|text| !text.is_empty());
        config.check_indices |= !self.clamp_indices && asked.map_or(Ok(true), |text| switch(&text))?;
        config.on_warning = Arc::new(|message| tracing::warn!("{message}"));
        let options = Options {
            token: self.token()?,
            paths: self.paths,
            name: self.name,
            http: self.http,
            grpc: self.grpc,
            tls: self.tls_cert.zip(self.tls_key).map(|(certificate, key)| Tls { certificate, key }),
            allows_loading: self.allow_loading,
            dynamic: self.sizes.dynamic,
            limits: self.limits.into(),
        };
        luffer_server::serve(Service::new(config)?, options).map_err(|refusal| invalid!("{refusal}"))
    }

    /// An empty token is refused, since a secret that failed to mount must not open the server.
    fn token(&self) -> Result<Option<String>> {
        let token = match &self.token_file {
            Some(path) => {
                std::fs::read_to_string(path).map_err(|error| invalid!("cannot read {}: {error}", path.display()))?
            }
            None if let Some(token) = std::env::var_os("LUFFER_TOKEN") => token.to_string_lossy().into(),
            None => return Ok(None),
        };
        let token = token.trim_start_matches('\u{feff}').trim();
        ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "expected a token of visible ASCII characters"
        );
        Ok(Some(token.into()))
    }
}

impl From<LimitArgs> for Limits {
    fn from(args: LimitArgs) -> Self {
        // Longer times would overflow a deadline.
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        Self {
            request_bytes: args.max_request_bytes as usize,
            elements: args.max_elements,
            memory: args.max_memory as usize,
            buffered_bytes: args.max_buffered_bytes.max(args.max_request_bytes) as usize,
            queue: args.max_queue,
            connections: args.max_connections,
            sequences: args.max_sequences,
            compile_share: args.max_compile_share.min(1e6),
            timeout: args.timeout.min(YEAR),
            idle_timeout: args.idle_timeout.min(YEAR),
        }
    }
}
