//! Depends on every outside crate, so that all builds choose the same features.
