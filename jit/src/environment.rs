//! Settings from the `LUFFER_*` variables.

use std::ffi::OsString;
use std::path::PathBuf;

use luffer_hlo::{Result, invalid};
use luffer_runtime::ThreadPool;

use crate::Config;

impl Config {
    /// These settings as the `LUFFER_*` variables change them, with the disk cache on unless they turn it off.
    ///
    /// The variables are those that the command reads. An empty one counts as unset.
    pub fn with_environment(self) -> Result<Self> {
        self.with_variables(&Variables(|name: &str| std::env::var_os(name)))
    }

    fn with_variables(mut self, variables: &Variables<impl Fn(&str) -> Option<OsString>>) -> Result<Self> {
        variables.read("LUFFER_MODE", &mut self.mode, str::parse)?;
        variables.read("LUFFER_THREADS", &mut self.threads, |text| thread_count(text).map(Some))?;
        variables.read("LUFFER_CPU", &mut self.cpu, str::parse)?;
        variables.read("LUFFER_BACKEND", &mut self.backend, str::parse)?;
        variables.read("LUFFER_CHECK_INDICES", &mut self.check_indices, switch)?;
        variables.read("LUFFER_CACHE_LIMIT", &mut self.cache_dir_bytes, byte_count)?;
        variables.read("LUFFER_CACHE_READ_ONLY", &mut self.cache_read_only, switch)?;
        variables.read("LUFFER_CACHE_SHARED", &mut self.cache_shared, switch)?;
        variables.read("LUFFER_CACHE_REMOTE", &mut self.cache_remote, |url| Ok(Some(url.into())))?;
        variables.read("LUFFER_CACHE_KEY", &mut self.cache_key, |key| Ok(Some(key.into())))?;
        variables.read("LUFFER_CACHE_REMOTE_READ_ONLY", &mut self.cache_remote_read_only, switch)?;
        let mut has_no_cache = false;
        variables.read("LUFFER_NO_CACHE", &mut has_no_cache, switch)?;
        if has_no_cache {
            return Ok(Self { cache_dir: None, ..self });
        }
        let cache_dir = variables.get("LUFFER_CACHE_DIR").map(PathBuf::from).or(self.cache_dir);
        Ok(Self { cache_dir, ..self }.with_disk_cache())
    }
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    fn get(&self, name: &str) -> Option<OsString> {
        self.0(name).filter(|value| !value.is_empty())
    }

    fn read<T>(&self, name: &str, setting: &mut T, parse: impl Fn(&str) -> Result<T>) -> Result<()> {
        if let Some(value) = self.get(name) {
            *setting = parse(&value.to_string_lossy()).map_err(|error| error.at(name))?;
        }
        Ok(())
    }
}

pub fn switch(text: &str) -> Result<bool> {
    Ok(!["0", "f", "false", "n", "no", "off"].contains(&&*text.to_lowercase()))
}

fn thread_count(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|count| (1..=ThreadPool::MAX_THREADS).contains(count));
    count.ok_or_else(|| invalid!("expected a number from 1 to {}, found '{text}'", ThreadPool::MAX_THREADS))
}

pub fn byte_count(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_end_matches(['b', 'B']).to_lowercase();
    let (letter, base) = unit.strip_suffix('i').map_or((&*unit, 1000_f64), |letter| (letter, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == letter);
    let number = number.trim().parse().ok().filter(|&number: &f64| number >= 0.0);
    let bytes = number.zip(power).map(|(number, power)| (number * base.powi(power as i32)) as u64);
    bytes.ok_or_else(|| invalid!("expected a size such as 4096, 500M or 2GiB"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backend, Mode};

    fn config(variables: &[(&str, &str)]) -> Result<Config> {
        let get = |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.into());
        Config::new(Mode::Strict).with_variables(&Variables(get))
    }

    #[test]
    fn variables_change_only_what_they_name() {
        let found = config(&[
            ("LUFFER_MODE", ""),
            ("LUFFER_BACKEND", "cranelift"),
            ("LUFFER_CACHE_DIR", "code"),
            ("LUFFER_CACHE_LIMIT", "2KiB"),
            ("LUFFER_NO_CACHE", "False"),
        ])
        .unwrap();
        assert_eq!((found.mode, found.backend, found.threads), (Mode::Strict, Backend::Cranelift, None));
        assert_eq!((found.cache_dir, found.cache_dir_bytes), (Some("code".into()), 2048));
        assert_eq!(config(&[("LUFFER_CACHE_DIR", "code"), ("LUFFER_NO_CACHE", "1")]).unwrap().cache_dir, None);
        let error = config(&[("LUFFER_THREADS", "0")]).err().unwrap();
        assert_eq!(error.message, "LUFFER_THREADS: expected a number from 1 to 1024, found '0'");
    }
}
