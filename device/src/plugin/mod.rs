//! Ops and kernels from shared libraries, through `include/luffer_plugin.h`.

mod abi;
mod context;
mod register;

use std::env::consts::DLL_EXTENSION;
use std::path::Path;

use libloading::Library;
use luffer_hlo::{Result, ensure, invalid};

use crate::KernelRegistry;
use context::Context;

impl KernelRegistry {
    /// Loads a plugin, or each one in a folder in the order of their names. If one fails, none is added.
    ///
    /// # Safety
    /// The libraries' code runs in this process, and must keep to the header.
    pub unsafe fn load_plugins(&mut self, path: &Path) -> Result<()> {
        let at_path = |path: &Path, error: luffer_hlo::Error| error.at(format_args!("plugin {}", path.display()));
        let mut registry = self.clone();
        for file in libraries(path).map_err(|error| at_path(path, error))? {
            // SAFETY: the caller vouches for the library.
            registry = unsafe { load(&file, registry) }.map_err(|error| at_path(&file, error))?;
        }
        *self = registry;
        Ok(())
    }
}

fn libraries(path: &Path) -> Result<Vec<std::path::PathBuf>> {
    // An absolute path keeps the loader from searching for another library of that name.
    let path = path.canonicalize().map_err(|error| invalid!("{error}"))?;
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<_> = entries.map_err(|error| invalid!("{error}"))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(DLL_EXTENSION)));
    ensure!(!files.is_empty(), "the folder holds no .{DLL_EXTENSION} file");
    files.sort();
    Ok(files)
}

unsafe fn load(file: &Path, registry: KernelRegistry) -> Result<KernelRegistry> {
    let missing = |name| move |_| invalid!("it does not export `{name}`");
    // SAFETY: the caller vouches for the library, and the header gives the symbols these types.
    unsafe {
        let library = Library::new(file).map_err(|error| invalid!("{error}"))?;
        let version =
            **library.get::<*const u32>(b"luffer_plugin_version").map_err(missing("luffer_plugin_version"))?;
        ensure!(version == abi::VERSION, "expected version {} of the header, found {version}", abi::VERSION);
        let init = *library.get::<abi::Init>(b"luffer_plugin_init").map_err(missing("luffer_plugin_init"))?;
        // Threads of the plugin may outlive its last kernel, so it is never unloaded.
        std::mem::forget(library);
        let mut context = Context::default();
        context.registry = Some(registry);
        init(&context::API, &mut context);
        context.check().map(|()| context.registry.unwrap_or_default())
    }
}
