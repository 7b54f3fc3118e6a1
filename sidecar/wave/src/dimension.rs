//! Declared dimensions: counts, symbols, and expressions such as `ceil(n/16)`.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, limits};

pub type Symbols<'a> = HashMap<&'a str, usize>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Dimension {
    text: String,
    /// In postfix order.
    steps: Vec<Step>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Step {
    Count(u64),
    Symbol(String),
    Add,
    Subtract,
    Multiply,
    Divide,
    Floor,
    Ceil,
}

impl Dimension {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text, steps: Vec::new() };
        // The length also bounds how deep the parser recurses.
        if text.len() > limits::NAME_BYTES || parser.sum().is_none() || !parser.is_done() {
            let detail = format!(
                "{:?} is not a dimension: write a count, a symbol, or an expression of them \
                 with + - * / ( ) ceil floor",
                Error::excerpt(text)
            );
            return Err(Error::new(Code::InvalidField, detail));
        }
        Ok(Self { text: text.to_owned(), steps: parser.steps })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The symbol that this dimension is, if it is nothing more.
    pub fn as_symbol(&self) -> Option<&str> {
        self.symbols().next().filter(|_| self.steps.len() == 1)
    }

    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| match step {
            Step::Symbol(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// `None` if a symbol is unbound or the result is not a count.
    pub fn evaluate(&self, symbols: &Symbols) -> Option<usize> {
        let (numerator, denominator) = self.fraction(|name| symbols.get(name).copied())?;
        usize::try_from(numerator / denominator).ok().filter(|_| numerator % denominator == 0)
    }

    /// The least value of `unknown` at which this dimension reaches `extent`.
    pub fn solve(&self, unknown: &str, extent: usize, symbols: &Symbols) -> usize {
        let (mut low, mut high) = (0, limits::TENSOR_ELEMENTS);
        while low < high {
            let middle = low.midpoint(high);
            let value = |name: &str| match name == unknown {
                true => Some(middle),
                false => symbols.get(name).copied(),
            };
            match self.fraction(value) {
                Some((top, bottom)) if top.div_euclid(bottom) < extent as i128 => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }

    /// The exact value, with a positive denominator.
    fn fraction(&self, symbol: impl Fn(&str) -> Option<usize>) -> Option<(i128, i128)> {
        let mut stack: Vec<(i128, i128)> = Vec::new();
        for step in &self.steps {
            let value = match step {
                Step::Count(count) => (i128::from(*count), 1),
                Step::Symbol(name) => (symbol(name)? as i128, 1),
                Step::Floor | Step::Ceil => {
                    let (top, bottom) = stack.pop()?;
                    let up = matches!(step, Step::Ceil) && top % bottom != 0;
                    (top.div_euclid(bottom) + i128::from(up), 1)
                }
                _ => {
                    let ((c, d), (a, b)) = (stack.pop()?, stack.pop()?);
                    let (ad, bc, bd) = (a.checked_mul(d)?, b.checked_mul(c)?, b.checked_mul(d)?);
                    match step {
                        Step::Add => (ad.checked_add(bc)?, bd),
                        Step::Subtract => (ad.checked_sub(bc)?, bd),
                        Step::Multiply => (a.checked_mul(c)?, bd),
                        _ if c == 0 => return None,
                        _ => (ad.checked_mul(c.signum())?, bc.checked_abs()?),
                    }
                }
            };
            stack.push(value);
        }
        stack.pop()
    }
}

struct Parser<'a> {
    rest: &'a str,
    steps: Vec<Step>,
}

impl Parser<'_> {
    fn is_done(&self) -> bool {
        self.rest.trim().is_empty()
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn sum(&mut self) -> Option<()> {
        self.chain(Self::product, || [('+', Step::Add), ('-', Step::Subtract)])
    }

    fn product(&mut self) -> Option<()> {
        self.chain(Self::factor, || [('*', Step::Multiply), ('/', Step::Divide)])
    }

    fn chain(
        &mut self,
        operand: fn(&mut Self) -> Option<()>,
        signs: fn() -> [(char, Step); 2],
    ) -> Option<()> {
        operand(self)?;
        while let Some((_, step)) = signs().into_iter().find(|(sign, _)| self.eat(*sign)) {
            operand(self)?;
            self.steps.push(step);
        }
        Some(())
    }

    fn factor(&mut self) -> Option<()> {
        let rest = self.rest.trim_start();
        let length = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let word;
        (word, self.rest) = rest.split_at(length);
        if self.eat('(') {
            self.sum()?;
            match word {
                "" => {}
                "ceil" => self.steps.push(Step::Ceil),
                "floor" => self.steps.push(Step::Floor),
                _ => return None,
            }
            return self.eat(')').then_some(());
        }
        self.steps.push(match word.chars().next()?.is_ascii_digit() {
            true => Step::Count(word.parse().ok()?),
            false => Step::Symbol(word.to_owned()),
        });
        Some(())
    }
}
