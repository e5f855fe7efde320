//! A store on `object_store`, whose requests run on a thread of their own.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use luffer_hlo::{Error, ErrorKind, Result, invalid};
use luffer_runtime::thread_builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::{Reply, Store, s3};
use crate::disk::level::{Listed, file_name, id_in};

struct Client {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
    runtime: Handle,
    /// Dropping it ends the thread.
    _alive: oneshot::Sender<()>,
}

pub(super) fn connect(url: &str) -> Result<Box<dyn Store>> {
    let (objects, prefix): (Arc<dyn ObjectStore>, _) = match url.split_once("://") {
        Some(("s3", rest)) if !rest.is_empty() => {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            (Arc::new(s3::open(bucket)?), prefix)
        }
        Some(("file", path)) if path.starts_with('/') => (Arc::new(LocalFileSystem::new()), path),
        _ => return Err(invalid!("expected s3://BUCKET[/PREFIX] or file:///FOLDER")),
    };
    let prefix = Path::from_url_path(prefix).map_err(|error| invalid!("{error}"))?;
    let start = || {
        let runtime = runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
        let handle = runtime.handle().clone();
        let (alive, dropped) = oneshot::channel();
        thread_builder("luffer-remote").spawn(move || _ = runtime.block_on(dropped))?;
        io::Result::Ok(Client { objects, prefix, runtime: handle, _alive: alive })
    };
    Ok(Box::new(start().map_err(|error| Error::new(ErrorKind::Limit, error))?))
}

impl Client {
    fn path(&self, id: &str) -> Path {
        self.prefix.clone().join(file_name(id))
    }

    fn run<T: Send + 'static>(&self, reply: Reply<T>, request: impl Future<Output = io::Result<T>> + Send + 'static) {
        // As a task of its own, a request that panics is answered too.
        let task = self.runtime.spawn(request);
        self.runtime.spawn(async move { reply(task.await.unwrap_or_else(|error| Err(error.into()))) });
    }
}

impl Store for Client {
    fn get(&self, id: &str, most_bytes: u64, reply: Reply<Vec<u8>>) {
        let (objects, path) = (self.objects.clone(), self.path(id));
        self.run(reply, async move {
            let found = objects.get(&path).await?;
            if found.meta.size > most_bytes {
                return Err(io::Error::other(format!("{path} is larger than any entry")));
            }
            Ok(found.bytes().await?.into())
        });
    }

    fn put(&self, id: &str, object: Vec<u8>, reply: Reply<()>) {
        let (objects, path) = (self.objects.clone(), self.path(id));
        self.run(reply, async move { Ok(objects.put(&path, object.into()).await.map(drop)?) });
    }

    fn list(&self, reply: Reply<Vec<Listed>>) {
        let (objects, prefix) = (self.objects.clone(), self.prefix.clone());
        let listed = |object: ObjectMeta| {
            let id = id_in(object.location.filename()?)?.into();
            Some(Listed { last_used: object.last_modified.into(), id, bytes: object.size })
        };
        self.run(reply, async move {
            Ok(objects.list_with_delimiter(Some(&prefix)).await?.objects.into_iter().filter_map(listed).collect())
        });
    }

    fn delete(&self, ids: Vec<String>, reply: Reply<()>) {
        let (objects, paths) = (self.objects.clone(), ids.iter().map(|id| Ok(self.path(id))).collect::<Vec<_>>());
        self.run(reply, async move {
            Ok(objects.delete_stream(stream::iter(paths).boxed()).try_collect::<Vec<_>>().await.map(drop)?)
        });
    }
}
