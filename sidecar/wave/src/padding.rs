//! The symbols that a wave allows to be padded.

use serde::{Deserialize, Serialize};

use crate::graph::Parameter;
use crate::{Code, Error, Result, limits};

/// A symbol whose axes may be filled up with zeros, since the wave's results ignore them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Padding {
    pub symbol: String,
    pub multiple: usize,
    /// Each input that has the symbol, with the axis where it stands.
    pub axes: Vec<(usize, usize)>,
}

impl Padding {
    pub(crate) fn new(symbol: &str, multiple: usize, inputs: &[Parameter]) -> Result<Self> {
        let invalid = |detail: String| Err(Error::new(Code::InvalidField, detail));
        if !(1..=limits::PAD_MULTIPLE).contains(&multiple) {
            return invalid(format!("a multiple to pad to is 1 to {}", limits::PAD_MULTIPLE));
        }
        let mut axes = Vec::new();
        for (input, parameter) in inputs.iter().enumerate() {
            for (axis, dimension) in parameter.shape.iter().flatten().enumerate() {
                if dimension.as_symbol() == Some(symbol) {
                    axes.push((input, axis));
                } else if dimension.symbols().any(|used| used == symbol) {
                    let text = dimension.text();
                    return invalid(format!("{symbol:?} cannot be padded: it is part of {text:?}"));
                }
            }
        }
        if axes.is_empty() {
            let dimensions = inputs.iter().flat_map(|input| input.shape.iter().flatten());
            let known = dimensions.filter_map(|dimension| dimension.as_symbol());
            return Err(Error::unknown(Code::InvalidField, "symbol", symbol, known));
        }
        Ok(Self { symbol: symbol.to_owned(), multiple, axes })
    }
}
