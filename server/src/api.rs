//! The protocol's calls, whichever way they came.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use luffer::{ElementType, Port, Service, Tensor};

use crate::Options;
use crate::metrics::{Call, Traffic};
use crate::protocol::containers;
use crate::protocol::messages::*;
use crate::protocol::{Request, Response};
use crate::refusal::{Result, refusal};
use crate::repository::{Repository, Version};
use crate::schedule::{Allowance, Answer, Scheduler};
use crate::sequences::{Sequence, Sequences};

pub struct Server {
    pub service: Service,
    pub options: Arc<Options>,
    pub repository: Arc<Repository>,
    pub scheduler: Arc<Scheduler>,
    pub sequences: Sequences,
    pub traffic: Arc<Traffic>,
    has_started: AtomicBool,
    /// Held while the repository changes.
    changing: Arc<tokio::sync::Mutex<()>>,
}

impl Server {
    pub fn new(service: Service, options: Options) -> Result<Self> {
        let options = Arc::new(options);
        Ok(Self {
            repository: Arc::new(Repository::new(service.clone(), options.clone())?),
            scheduler: Scheduler::start(service.devices()[0].resources().threads(), &options.limits)?,
            sequences: Sequences::new(options.limits.sequences),
            traffic: Arc::default(),
            has_started: AtomicBool::new(false),
            changing: Arc::default(),
            service,
            options,
        })
    }

    /// Loads the models. It is an error if there is then nothing to serve, and no client can load anything.
    pub async fn start(&self) -> Result<()> {
        let outcome = self.change(Repository::load_all).await;
        if self.repository.ready().is_empty() && !self.options.allows_loading {
            return outcome.and(Err(refusal!(Invalid, "found no model to serve")));
        }
        self.has_started.store(true, Relaxed);
        tracing::info!("ready");
        Ok(())
    }

    /// Makes one change at a time, and finishes it even if its client leaves.
    pub async fn change(&self, change: impl FnOnce(&Repository) -> Result<()> + Send + 'static) -> Result<()> {
        let turn = self.changing.clone().lock_owned().await;
        let repository = self.repository.clone();
        let changed = tokio::task::spawn_blocking(move || (change(&repository), turn).0);
        changed.await.map_err(|error| refusal!(Internal, "{error}"))?
    }

    pub fn ready(&self) -> Ready {
        Ready { ready: self.has_started.load(Relaxed) }
    }

    pub fn metadata(&self) -> ServerMetadata {
        let extensions = ["binary_tensor_data", "model_configuration", "model_repository", "sequence", "statistics"];
        let version = env!("CARGO_PKG_VERSION").into();
        ServerMetadata { name: "luffer".into(), version, extensions: extensions.map(String::from).into() }
    }

    pub fn model_metadata(&self, address: &Address) -> Result<ModelMetadata> {
        let siblings = self.repository.ready().into_iter().filter(|other| other.name == address.name);
        Ok(self.repository.find(address)?.metadata(siblings.map(|other| other.number.to_string()).collect()))
    }

    /// Without a name, of all models.
    pub fn statistics(&self, address: &Address) -> Result<Statistics> {
        let mut versions = self.repository.ready();
        if !address.name.is_empty() {
            let found = self.repository.find(address)?;
            versions.retain(|it| it.name == found.name && (address.version.is_empty() || it.number == found.number));
        }
        Ok(Statistics { model_stats: versions.iter().map(|it| it.tally.statistics(&it.name, it.number)).collect() })
    }

    pub fn index(&self, request: &IndexRequest) -> Index {
        let mut models = tokio::task::block_in_place(|| self.repository.index());
        models.retain(|entry| !request.ready || entry.state == "READY");
        Index { models }
    }

    fn check_loading(&self) -> Result<()> {
        match self.options.allows_loading {
            true => Ok(()),
            false => Err(refusal!(Forbidden, "loading and unloading are off; --allow-loading turns them on")),
        }
    }

    /// `parameter` is the first that the request has. With those, Triton takes a configuration or files from a client.
    pub async fn load(&self, name: String, parameter: Option<&String>) -> Result<Empty> {
        self.check_loading()?;
        if let Some(parameter) = parameter {
            return Err(refusal!(Unsupported, "models load only from the served paths, so `{parameter}` is refused"));
        }
        self.change(move |repository| repository.load(&name)).await.map(|()| Empty {})
    }

    pub async fn unload(&self, name: String) -> Result<Empty> {
        self.check_loading()?;
        let model = name.clone();
        self.change(move |repository| repository.unload(&model)).await?;
        self.sequences.end_all(&name);
        Ok(Empty {})
    }

    /// `decode` and `encode` count as the call's time, and their refusals as its own.
    pub async fn infer<Extra, Encoded>(
        &self,
        address: &Address,
        client: &Arc<Allowance>,
        decode: impl FnOnce() -> Result<(Request, Extra)>,
        encode: impl FnOnce(Response, Extra) -> Result<Encoded>,
    ) -> Result<Encoded> {
        let version = self.repository.find(address)?;
        let mut call = Call::begin(&version);
        let answer = async {
            let (request, extra) = call.decoding(decode)?;
            let limit = request.timeout;
            let running = self.respond(&version, request, client);
            let (response, answer) = match limit {
                Some(limit) => tokio::time::timeout(limit, running).await.map_err(|_| timed_out(limit))??,
                None => running.await?,
            };
            call.encoding(&answer, || encode(response, extra))
        };
        let outcome = answer.await;
        call.end(outcome.as_ref().err());
        outcome
    }

    async fn respond(
        &self,
        version: &Arc<Version>,
        mut request: Request,
        client: &Arc<Allowance>,
    ) -> Result<(Response, Answer)> {
        let Some(step) = request.sequence.take() else {
            // A model whose state is hidden takes a lone request as a whole sequence.
            let sequence = version.hides_state.then(|| Sequence::new(version.clone()));
            return self.run(version, sequence.as_deref(), request, client).await;
        };
        let mut turn = self.sequences.begin(version, step)?;
        let outcome = self.run(&turn.sequence.version, Some(&turn.sequence), request, client).await;
        turn.has_run = outcome.is_ok();
        outcome
    }

    async fn run(
        &self,
        version: &Arc<Version>,
        sequence: Option<&Sequence>,
        request: Request,
        client: &Arc<Allowance>,
    ) -> Result<(Response, Answer)> {
        let [inputs, outputs] = version.ports(sequence.is_some());
        let inputs = in_order(inputs, request.inputs)?;
        let wanted = positions(outputs, &request.outputs)?;
        let state = match sequence {
            Some(sequence) => Some(sequence.state.clone().lock_owned().await),
            None => None,
        };
        let answer = self.scheduler.run(version, inputs, state, client.clone()).await?;
        let present = wanted.into_iter().filter(|&at| answer.outputs[at].element() != ElementType::Absent);
        let encode = |at: usize| Ok((outputs[at].name.clone(), containers::encode(&answer.outputs[at])?));
        let outputs = present.map(encode).collect::<Result<_>>()?;
        Ok((Response { model: version.name.clone(), version: version.number, id: request.id, outputs }, answer))
    }
}

pub fn timed_out(limit: std::time::Duration) -> crate::Refusal {
    refusal!(TimedOut, "the request passed its deadline of {limit:?}")
}

fn position(what: &str, ports: &[Port], name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| &*port.name).collect();
        refusal!(Invalid, "no {what} is named '{name}'; expected {}", names.join(", "))
    })
}

fn in_order(ports: &[Port], named: Vec<(String, Tensor)>) -> Result<Vec<Tensor>> {
    let mut given = vec![None; ports.len()];
    for (name, tensor) in named {
        if given[position("input", ports, &name)?].replace(tensor).is_some() {
            return Err(refusal!(Invalid, "input '{name}' is given twice"));
        }
    }
    let check = |(Port { name, declared, .. }, tensor): (&Port, Option<Tensor>)| match tensor {
        Some(sent) => {
            let checked =
                containers::decode(sent, declared).and_then(|value| Ok(declared.check(&value).map(|()| value)?));
            checked.map_err(|refusal| refusal.at(format_args!("input '{name}'")))
        }
        None if declared.is_optional => Ok(Tensor::absent()),
        None => Err(refusal!(Invalid, "input '{name}' is missing")),
    };
    ports.iter().zip(given).map(check).collect()
}

fn positions(ports: &[Port], names: &[String]) -> Result<Vec<usize>> {
    if names.iter().collect::<BTreeSet<_>>().len() < names.len() {
        return Err(refusal!(Invalid, "an output is requested twice"));
    }
    if names.is_empty() {
        return Ok((0..ports.len()).collect());
    }
    names.iter().map(|name| position("output", ports, name)).collect()
}
