//! Scopes of names. A nested graph sees the names around it, and may hide them with its own.

use std::collections::HashMap;

use crate::graph::Slot;
use crate::{Code, Error, Result, limits};

#[derive(Default)]
pub struct Names {
    scopes: Vec<HashMap<String, Slot>>,
    count: usize,
}

impl Names {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn depth(&self) -> usize {
        self.scopes.len()
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(HashMap::new());
    }

    pub fn close_scope(&mut self) {
        self.scopes.pop();
    }

    pub fn define(&mut self, name: &str) -> Result<Slot> {
        self.define_in(self.scopes.len() - 1, name)
    }

    pub fn define_outermost(&mut self, name: &str) -> Result<Slot> {
        self.define_in(0, name)
    }

    fn define_in(&mut self, scope: usize, name: &str) -> Result<Slot> {
        if name.is_empty() || name.len() > limits::NAME_BYTES {
            let detail = format!("a name has 1 to {} bytes", limits::NAME_BYTES);
            return Err(Error::new(Code::InvalidName, detail));
        }
        if self.scopes[scope].insert(name.to_owned(), self.count).is_some() {
            return Err(Error::new(Code::DuplicateName, format!("{name:?} is defined twice")));
        }
        self.count += 1;
        Ok(self.count - 1)
    }

    pub fn find(&self, name: &str) -> Option<Slot> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name).copied())
    }

    pub fn undefined(&self, name: &str) -> Error {
        let mut known: Vec<_> = self.scopes.iter().flatten().collect();
        known.sort_unstable_by_key(|(_, slot)| **slot);
        let known = known.into_iter().map(|(name, _)| name.as_str());
        Error::unknown(Code::UndefinedName, "name", name, known)
    }
}
