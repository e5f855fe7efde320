//! What every reader is told.

use crate::Registry;
use crate::file::Access;

#[derive(Clone, Copy)]
pub struct Opening<'a> {
    pub registry: &'a Registry,
    pub access: Access,
}

impl Default for Opening<'_> {
    fn default() -> Self {
        Self { registry: Registry::standard(), access: Access::default() }
    }
}
