//! Einstein summation, as a chain of matrix products.

use std::collections::BTreeMap;

use super::entry::Class::Number;
use super::entry::{Kind, Operator, data, operator, required};
use super::site::{Site, at_input, invalid_attribute};
use crate::builder::{Tensor, along, common_shape};
use crate::program::Affine;
use crate::{Code, Error, Result, Shape, limits};

pub const OPERATORS: &[Operator] =
    &[operator("Einsum", Number, "Sums of products, as NumPy's `einsum`.", einsum)
        .takes(&[data("inputs").repeated()])
        .with(&[required("equation", Kind::Text)])];

/// A letter, or below [`ELLIPSIS_END`] one of the axes that an ellipsis stands for.
type Label = u8;
/// An ellipsis's labels count up to this, so that its axes align at the back as in broadcasting.
const ELLIPSIS_END: Label = limits::RANK as Label;

/// A tensor with a different label on each axis.
struct Factor<'b> {
    tensor: Tensor<'b>,
    labels: Vec<Label>,
}

fn einsum<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let equation = n.text("equation").replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let terms = input_labels(n, left)?;
    let result = result_labels(&terms.concat(), right)?;
    let mut extents = BTreeMap::new();
    for (index, labels) in terms.iter().enumerate() {
        for (&label, extent) in labels.iter().zip(n.input(index).shape()) {
            let known = extents.entry(label).or_insert(1);
            *known = common_shape(&[*known], &[extent]).map_err(|error| at_input(index, error))?[0];
        }
    }
    let factor = |(labels, tensor): (&Vec<_>, _)| Factor::new(tensor, labels, &extents);
    let mut rest = terms.iter().zip(n.inputs()).map(factor).collect::<Result<Vec<_>>>()?;
    let mut product = rest.remove(0);
    while !rest.is_empty() {
        // A factor that shares no label would make an outer product, so it waits.
        let shares =
            |factor: &Factor| factor.labels.iter().any(|label| product.labels.contains(label));
        let next = rest.remove(rest.iter().position(shares).unwrap_or(0));
        let needed: Vec<_> =
            rest.iter().flat_map(|factor| &factor.labels).chain(&result).copied().collect();
        product = product.times(next, &needed)?;
    }
    product.keep(&result)?.arranged(&result)
}

fn refusal(complaint: &str) -> Error {
    invalid_attribute("equation", complaint)
}

/// A term's labels, given how many axes its ellipsis has when there are so many letters.
fn labels(term: &str, ellipsis_axes: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (front, axes, back) = match term.split_once("...") {
        Some((front, back)) => (front, ellipsis_axes(front.len() + back.len()), back),
        None => (term, 0, ""),
    };
    if !front.bytes().chain(back.bytes()).all(|byte| byte.is_ascii_alphabetic()) {
        return Err(refusal(&format!(
            "has the term {term:?}, which is not letters and at most one `...`"
        )));
    }
    Ok(front
        .bytes()
        .chain(ELLIPSIS_END - axes as Label..ELLIPSIS_END)
        .chain(back.bytes())
        .collect())
}

fn input_labels(n: &Site, terms: &str) -> Result<Vec<Vec<Label>>> {
    let (terms, inputs) = (Vec::from_iter(terms.split(',')), n.inputs());
    if terms.len() != inputs.len() {
        return Err(refusal(&format!("has {} terms for {} inputs", terms.len(), inputs.len())));
    }
    let of_input = |(index, term): (usize, &str)| {
        let rank = inputs[index].rank();
        let labels = labels(term, |letters| rank.saturating_sub(letters))?;
        let detail = || format!("the term {term:?} does not fit rank {rank}");
        let mismatch = || at_input(index, Error::new(Code::RankMismatch, detail()));
        (labels.len() == rank).then_some(labels).ok_or_else(mismatch)
    };
    terms.into_iter().enumerate().map(of_input).collect()
}

fn result_labels(mentions: &[Label], term: Option<&str>) -> Result<Vec<Label>> {
    let count =
        |label: Label, among: &[Label]| among.iter().filter(|&&other| other == label).count();
    let is_ellipsis = |label: &Label| *label < ELLIPSIS_END && mentions.contains(label);
    let Some(term) = term else {
        return Ok((0..=b'z')
            .filter(|label| is_ellipsis(label) || count(*label, mentions) == 1)
            .collect());
    };
    let result = labels(term, |_| (0..ELLIPSIS_END).filter(is_ellipsis).count())?;
    match result.iter().find(|&&label| !mentions.contains(&label) || count(label, &result) > 1) {
        Some(&label) => {
            Err(refusal(&format!("gives {:?} twice, or takes it from no input", label as char)))
        }
        None => Ok(result),
    }
}

impl<'b> Factor<'b> {
    /// Broadcasts `tensor` to its labels' extents, and takes the diagonal where a label repeats.
    fn new(
        tensor: Tensor<'b>,
        written: &[Label],
        extents: &BTreeMap<Label, usize>,
    ) -> Result<Self> {
        let (mut labels, mut coordinates) = (Vec::new(), Vec::new());
        for (label, extent) in written.iter().zip(tensor.shape()) {
            let axis = labels.iter().position(|known| known == label).unwrap_or_else(|| {
                labels.push(*label);
                labels.len() - 1
            });
            coordinates.push(if extent == 1 { Affine::default() } else { along(axis) });
        }
        let shape: Shape = labels.iter().map(|label| extents[label]).collect();
        Ok(Self { tensor: tensor.view(&shape, coordinates)?, labels })
    }

    fn axes<'a>(&'a self, labels: &'a [Label]) -> impl Iterator<Item = usize> + 'a {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label))
    }

    fn extents(&self, labels: &[Label]) -> Shape {
        self.axes(labels).map(|axis| self.tensor.extent(axis)).collect()
    }

    fn arranged(&self, labels: &[Label]) -> Result<Tensor<'b>> {
        self.tensor.permute(&self.axes(labels).collect::<Vec<_>>())
    }

    /// Sums over the labels that are not `needed`.
    fn keep(self, needed: &[Label]) -> Result<Self> {
        let (labels, summed): (Vec<_>, Vec<_>) =
            self.labels.iter().partition(|label| needed.contains(label));
        let axes: Vec<_> = self.axes(&summed).collect();
        let tensor =
            if axes.is_empty() { self.tensor } else { self.tensor.sum(&axes)?.squeeze(&axes)? };
        Ok(Self { tensor, labels })
    }

    /// The product, summed over the labels that are not `needed`.
    fn times(self, right: Self, needed: &[Label]) -> Result<Self> {
        let left = self.keep(&[needed, &right.labels].concat())?;
        let right = right.keep(&[needed, &left.labels].concat())?;
        let (shared, rows): (Vec<_>, Vec<_>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<_>, Vec<_>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<_> =
            right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let matrices = |factor: &Self, down: &[Label], across: &[Label]| {
            let mut shape = factor.extents(&batch);
            shape.extend([down, across].map(|labels| factor.extents(labels).iter().product()));
            factor.arranged(&[&batch, down, across].concat())?.reshape(&shape)
        };
        let a = matrices(&left, &rows, &inner)?;
        let product = if inner.is_empty() {
            a.mul(matrices(&right, &inner, &columns)?)?
        } else if rows.is_empty() && columns.is_empty() {
            a.mul(matrices(&right, &columns, &inner)?)?.sum(&[batch.len() + 1])?
        } else {
            a.matmul(matrices(&right, &inner, &columns)?)?
        };
        let shape = [left.extents(&batch), left.extents(&rows), right.extents(&columns)].concat();
        Ok(Self { tensor: product.reshape(&shape)?, labels: [batch, rows, columns].concat() })
    }
}
