//! The compilation service.
