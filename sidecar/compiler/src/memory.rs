//! Places temporary buffers in scratch memory, reusing the space of dead ones.
