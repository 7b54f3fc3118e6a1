//! Depends on every outside crate, so that `-p unify` gives any build the same features.
