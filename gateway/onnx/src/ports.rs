//! A model's inputs, as a wave's contract.

use std::collections::HashMap;

use serde_json::{Value, json};
use wavegate_wave::limits;

use crate::{proto, tensor};

/// Gives the model's open dimensions names that a contract reads as plain symbols. Exporters write
/// expressions there that no runtime holds them to, such as `past + 1` for any longer length.
#[derive(Default)]
pub struct Symbols<'a> {
    renamed: HashMap<&'a str, String>,
    made: usize,
}

impl<'a> Symbols<'a> {
    /// The error says what is unsupported.
    pub fn declaration(&mut self, port: &'a proto::Port) -> Result<Value, String> {
        let ty = port.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
        let ty = ty.ok_or("inputs that are not tensors")?;
        let mut declaration = json!({"dtype": tensor::dtype(ty.dtype.into())?});
        if let Some(shape) = &ty.shape {
            declaration["shape"] = shape.dimensions.iter().map(|it| self.dimension(it)).collect();
        }
        Ok(declaration)
    }

    fn dimension(&mut self, proto::Dimension { extent, symbol }: &'a proto::Dimension) -> Value {
        if let Some(extent @ 0..) = extent {
            return json!(extent);
        }
        let is_word = symbol.starts_with(|first: char| !first.is_ascii_digit())
            && symbol.len() <= limits::NAME_BYTES
            && symbol.chars().all(|c| c.is_alphanumeric() || c == '_');
        let is_unnamed = matches!(&**symbol, "" | "?" | "-1" | "None");
        if is_word && !is_unnamed {
            return json!(symbol);
        }
        self.made += 1;
        let fresh = format!("_open{}", self.made);
        if is_unnamed { fresh.into() } else { json!(self.renamed.entry(symbol).or_insert(fresh)) }
    }
}
