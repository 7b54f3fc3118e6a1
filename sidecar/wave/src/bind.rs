//! Matches tensors to a graph's declared inputs, and so gives its symbols their values.

use crate::dimension::{Dimension, Symbols};
use crate::graph::Parameter;
use crate::{Code, Error, Result, TensorType};

/// Returns the symbols that it has added. Errors point at `/inputs/NAME`.
pub fn bind<'a>(
    parameters: &'a [Parameter],
    types: &[TensorType],
    symbols: &mut Symbols<'a>,
) -> Result<Vec<&'a str>> {
    let mut dimensions = Vec::new();
    for (parameter, ty) in parameters.iter().zip(types) {
        check_dtype_and_rank(parameter, ty).map_err(|error| place(parameter, error))?;
        let declared = parameter.shape.iter().flatten().enumerate();
        dimensions.extend(declared.map(|(axis, dimension)| (parameter, ty, axis, dimension)));
    }
    // Plain symbols come first, since an expression may use one that a later input binds.
    dimensions.sort_by_key(|(.., dimension)| dimension.as_symbol().is_none());
    let mut added = Vec::new();
    for (parameter, ty, axis, dimension) in dimensions {
        let extent = ty.shape()[axis];
        let unbound = dimension.symbols().find(|name| !symbols.contains_key(name));
        if let Some(name) = unbound {
            let value = match dimension.as_symbol() {
                Some(_) => extent,
                None => dimension.solve(name, extent, symbols),
            };
            symbols.insert(name, value);
            added.push(name);
        }
        let expected = dimension.evaluate(symbols);
        if expected != Some(extent) {
            let detail = format!(
                "input {:?} is {ty}, but its axis {axis} must be {}",
                parameter.name,
                describe(dimension, expected)
            );
            return Err(place(parameter, Error::new(Code::ShapeMismatch, detail).within("shape")));
        }
    }
    Ok(added)
}

fn check_dtype_and_rank(parameter: &Parameter, ty: &TensorType) -> Result<()> {
    let name = &parameter.name;
    if let Some(dtype) = parameter.dtype.filter(|&dtype| dtype != ty.dtype()) {
        let detail = format!("input {name:?} must be {dtype}, but it is {}", ty.dtype());
        return Err(Error::new(Code::DtypeMismatch, detail).within("dtype"));
    }
    if let Some(rank) = parameter.shape.as_ref().map(Vec::len).filter(|&rank| rank != ty.rank()) {
        let detail = format!("input {name:?} must have rank {rank}, but it is {ty}");
        return Err(Error::new(Code::RankMismatch, detail).within("shape"));
    }
    Ok(())
}

fn describe(dimension: &Dimension, value: Option<usize>) -> String {
    let text = dimension.text();
    match value {
        _ if dimension.symbols().next().is_none() => text.to_owned(),
        Some(value) => format!("{text}, which is {value} here"),
        None => format!("{text}, which has no whole value here"),
    }
}

fn place(parameter: &Parameter, error: Error) -> Error {
    error.within(&parameter.name).within("inputs")
}
