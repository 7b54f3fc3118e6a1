//! Groups the primitives of a program into the steps of a plan.
