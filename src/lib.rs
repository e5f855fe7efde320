//! Luffer.
