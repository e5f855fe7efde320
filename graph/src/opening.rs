//! What every reader is told.

use crate::Registry;
use crate::file::Access;

#[derive(Clone, Copy)]
pub struct Opening<'a> {
    pub registry: &'a Registry,
    pub access: Access,
    /// Which of a model's signatures to read, if not the usual one.
    pub signature: Option<&'a str>,
    /// Those of a SavedModel's graph, if not the usual ones.
    pub tags: &'a [String],
    /// Whether any signature will do where none is the usual one.
    pub takes_any: bool,
}

impl Default for Opening<'_> {
    fn default() -> Self {
        Self { registry: Registry::standard(), access: Access::default(), signature: None, tags: &[], takes_any: false }
    }
}
