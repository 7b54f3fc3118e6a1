//! What each [`Op`](crate::program::Op) computes on the host.
