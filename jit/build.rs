//! Names this build of the compiler, so that the disk cache never gives it another build's code.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// All that decides what an entry means. A published crate has no such neighbours: there, the version pins them.
const SOURCES: [&str; 5] = ["../hlo/src", "../runtime/src", "../codegen/src", "src/disk", "../Cargo.lock"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for source in SOURCES.map(Path::new).into_iter().filter(|source| source.exists()) {
        println!("cargo::rerun-if-changed={}", source.display());
        hash(source, &mut hasher)?;
    }
    // Code that calls the factorisations is of no use to a build without them.
    std::env::var_os("CARGO_FEATURE_FACTORISATIONS").hash(&mut hasher);
    println!("cargo::rustc-env=LUFFER_BUILD={}+{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    println!("cargo::rustc-env=LUFFER_TRIPLE={}", std::env::var("TARGET").map_err(io::Error::other)?);
    Ok(())
}

fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| (path, bytes).hash(hasher));
    }
    let mut children = fs::read_dir(path)?.map(|child| Ok(child?.path())).collect::<io::Result<Vec<_>>>()?;
    children.retain(|child| child.is_dir() || child.extension().is_some_and(|extension| extension == "rs"));
    children.sort();
    children.iter().try_for_each(|child| hash(child, hasher))
}
