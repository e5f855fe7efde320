//! Finding the models among the served paths. A client's name for a model is only ever compared with what is found.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::refusal::{Result, refusal};

const EXTENSIONS: [&str; 8] = ["onnx", "pb", "pbtxt", "graphdef", "tflite", "mlir", "mlirbc", "hlo"];
const TRITON_CONFIG: &str = "config.pbtxt";

/// Where one model is.
#[derive(Default)]
pub struct Source {
    /// Each a model, or a folder that holds one.
    pub versions: BTreeMap<u64, PathBuf>,
    /// Neither need exist.
    pub settings: PathBuf,
    pub triton_config: Option<PathBuf>,
    /// Another path that claims the same name.
    pub rival: Option<PathBuf>,
}

pub fn scan(paths: &[PathBuf], only_name: Option<&str>) -> Result<BTreeMap<String, Source>> {
    let mut found = Vec::new();
    for path in paths {
        let path =
            std::path::absolute(path).and_then(|path| path.metadata().map(|_| path)).map_err(unreadable(path))?;
        match model_at(&path) {
            Some(model) => found.push(model),
            None if path.is_dir() => found.extend(children(&path)?.iter().filter_map(|child| model_at(child))),
            None => found.push(single(&path)),
        }
    }
    match (only_name, &mut found[..]) {
        (None, _) => {}
        (Some(name), [only]) => only.0 = name.into(),
        (Some(_), found) => return Err(refusal!(Invalid, "--name is for one model, and there are {}", found.len())),
    }
    let mut sources: BTreeMap<_, Source> = BTreeMap::new();
    for (name, mut source) in found {
        let earlier = sources.remove(&name).and_then(|earlier| earlier.versions.into_values().next());
        source.rival = earlier.filter(|earlier| source.versions.values().all(|own| own != earlier));
        sources.insert(name, source);
    }
    Ok(sources)
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> crate::Refusal {
    move |error| refusal!(Unavailable, "cannot read {}: {error}", path.display())
}

/// Without hidden files, such as the `..data` of a Kubernetes volume and the `._*` of an archive from macOS.
fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|list| list.map(|child| Ok(child?.path())).collect());
    let mut children: Vec<_> = listed.map_err(unreadable(folder))?;
    children.retain(|child| !name(child).starts_with('.'));
    children.sort();
    Ok(children)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn is_model(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_file = path.is_file() && EXTENSIONS.contains(&&*extension) && name(path) != TRITON_CONFIG;
    is_file || ["saved_model.pb", "saved_model.pbtxt"].iter().any(|file| path.join(file).is_file())
}

fn single(path: &Path) -> (String, Source) {
    let stem = if path.is_dir() { name(path) } else { name(&path.with_extension("")) };
    let settings = path.with_file_name(format!("{stem}.toml"));
    (stem, Source { versions: [(1, path.into())].into(), settings, ..Source::default() })
}

fn model_at(path: &Path) -> Option<(String, Source)> {
    if is_model(path) {
        return Some(single(path));
    }
    let numbered = |child: PathBuf| Some((name(&child).parse().ok()?, child)).filter(|(_, child)| child.is_dir());
    let versions: BTreeMap<_, _> = children(path).ok()?.into_iter().filter_map(numbered).collect();
    let (settings, triton_config) = (path.join("config.toml"), Some(path.join(TRITON_CONFIG)));
    (!versions.is_empty()).then(|| (name(path), Source { versions, settings, triton_config, rival: None }))
}

/// The model of a version: the one that `preferred` names, or `model.*`, or the only one.
pub fn model_in(version: &Path, preferred: Option<&str>) -> Result<PathBuf> {
    if !version.is_dir() || is_model(version) {
        return Ok(version.into());
    }
    let mut models = children(version)?;
    models.retain(|path| preferred.map_or_else(|| is_model(path), |preferred| name(path) == preferred));
    if models.len() > 1 && models.iter().any(|path| name(path).starts_with("model.")) {
        models.retain(|path| name(path).starts_with("model."));
    }
    match &models[..] {
        [only] => Ok(only.clone()),
        _ => Err(refusal!(Invalid, "expected one model in {}, found {}", version.display(), models.len())),
    }
}
