//! The table of operators. Each is one entry, whose lowering is also its shape rule.

mod activation;
mod control;
mod elementwise;
mod entry;
mod linear;
mod reduction;
mod shape;
mod site;

use std::sync::LazyLock;

pub use self::entry::{Kind, Operator};
pub use self::site::Site;
use crate::{Code, Error, Result};

static FAMILIES: &[(&str, &[Operator])] = &[
    ("Elementwise", elementwise::OPERATORS),
    ("Activations", activation::OPERATORS),
    ("Reductions and sorting", reduction::OPERATORS),
    ("Products", linear::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Control flow", control::OPERATORS),
];

/// Sorted by name.
static TABLE: LazyLock<Vec<&Operator>> = LazyLock::new(|| {
    let mut table: Vec<_> = FAMILIES.iter().flat_map(|(_, operators)| *operators).collect();
    table.sort_by_key(|operator| operator.name);
    table
});

/// An operator's place in the table.
pub fn find(name: &str) -> Result<usize> {
    TABLE.binary_search_by_key(&name, |operator| operator.name).map_err(|_| {
        let known = TABLE.iter().map(|operator| operator.name);
        Error::unknown(Code::UnknownOperator, "operator", name, known)
    })
}

pub fn get(place: usize) -> &'static Operator {
    TABLE[place]
}
