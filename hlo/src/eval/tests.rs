//! Values that the specification and the numerical contract fix.
