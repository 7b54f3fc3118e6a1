//! What one token may do, and to which names.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use wavegate_wave::{Code, Error, Result};

use super::SHARED;

#[derive(
    Clone,
    Copy,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    VariantArray,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Read,
    Write,
    Delete,
    Run,
}

/// By default, all that the tenant may. That one has nothing to count references to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scope(Option<Arc<Rules>>);

#[derive(Serialize, Deserialize)]
struct Rules {
    /// The token's id.
    token: String,
    actions: Vec<Action>,
    prefixes: Vec<String>,
}

impl Scope {
    pub(super) fn new(token: &str, actions: &[Action], prefixes: &[String]) -> Self {
        let is_whole = Action::VARIANTS.iter().all(|action| actions.contains(action))
            && prefixes.iter().any(String::is_empty);
        let rules = || Rules {
            token: token.to_owned(),
            actions: actions.to_vec(),
            prefixes: prefixes.to_vec(),
        };
        Self((!is_whole).then(|| Arc::new(rules())))
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    pub fn check_action(&self, action: Action) -> Result<()> {
        if self.0.as_ref().is_none_or(|rules| rules.actions.contains(&action)) {
            return Ok(());
        }
        Err(Error::new(Code::Forbidden, format!("this token lacks the action `{action}`")))
    }

    /// What the operator publishes is within every scope.
    fn covers(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|rules| {
            name.starts_with(SHARED) || rules.prefixes.iter().any(|it| name.starts_with(it))
        })
    }

    /// The refusal is the same whether or not anything has the name.
    pub(super) fn check_name(&self, name: &str) -> Result<()> {
        if self.covers(name) {
            return Ok(());
        }
        let detail = format!("{:?} is outside this token's prefixes", Error::excerpt(name));
        Err(Error::new(Code::Forbidden, detail))
    }

    /// A narrow token has only the async jobs that it submitted.
    pub(super) fn has_job_of(&self, submitter: &Self) -> bool {
        self.token().is_none_or(|token| submitter.token() == Some(token))
    }

    /// An idempotency key that cannot name another token's job. No header has a line break.
    pub fn own_key(&self, key: String) -> String {
        self.token().map(|token| format!("{token}\n{key}")).unwrap_or(key)
    }

    fn token(&self) -> Option<&str> {
        self.0.as_ref().map(|rules| &*rules.token)
    }
}
