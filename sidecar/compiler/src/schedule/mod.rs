//! Turns a plan's steps into kernels and the commands that launch them.

mod command;

pub use command::{
    Base, Command, Dense, Launch, LibraryConv, LibraryMatMul, Matrix, Place, Repeat, Schedule, Work,
};
