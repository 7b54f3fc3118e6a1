//! A tenant's tokens, as the operator issues, lists and revokes them. These calls block.

use std::num::NonZero;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::VariantArray;
use wavegate_wave::{Code, Error, Result, limits};

use super::access::Credential;
use super::audit::Deed;
use super::{Action, Scope, Tenant, Tenants, TokenKey, check_name, new_token, registry};
use crate::{blocking, time};

/// The id of the token that a tenant is created with.
const MAIN: &str = "main";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Token {
    #[serde(with = "hex")]
    pub blake3: [u8; 32],
    about: About,
}

/// All of a token that is ever shown again.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "Token")]
pub struct About {
    id: String,
    label: String,
    actions: Vec<Action>,
    prefixes: Vec<String>,
    #[schemars(with = "Option<String>")]
    created: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    expires: Option<Timestamp>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "IssuedToken")]
pub struct Issued {
    #[serde(flatten)]
    about: About,
    /// The secret, which is not shown again.
    token: String,
}

/// What it leaves out is not narrowed.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a token object")]
pub struct NewToken {
    #[serde(default)]
    #[schemars(length(max = limits::NAME_BYTES))]
    label: String,
    #[schemars(length(min = 1))]
    actions: Option<Vec<Action>>,
    #[schemars(length(min = 1, max = limits::TOKEN_PREFIXES))]
    prefixes: Option<Vec<String>>,
    /// RFC 3339, a date, or Unix time.
    expires: Option<String>,
    #[serde(default, deserialize_with = "wavegate_wave::json::whole_if_given")]
    expires_in_seconds: Option<NonZero<u32>>,
}

impl Token {
    pub fn main(blake3: [u8; 32], created: Option<Timestamp>) -> Self {
        let (actions, prefixes) = (Action::VARIANTS.to_vec(), vec![String::new()]);
        let (id, label) = (MAIN.to_owned(), String::new());
        Self { blake3, about: About { id, label, actions, prefixes, created, expires: None } }
    }

    /// Also gives the secret, which is not kept.
    pub fn new_main() -> Result<(Self, String)> {
        let secret = new_token().map_err(blocking::failed)?;
        Ok((Self::main(TokenKey::of(secret.as_bytes()).0, Some(Timestamp::now())), secret))
    }

    pub fn credential(&self, tenant: Arc<Tenant>) -> Credential {
        let About { id, actions, prefixes, expires, .. } = &self.about;
        let scope = Scope::new(id, actions, prefixes);
        Credential { id: id.clone(), tenant, scope, expires: *expires }
    }
}

impl NewToken {
    fn narrow(self, whole: About) -> Result<About> {
        if self.label.len() > limits::NAME_BYTES || self.label.contains(char::is_control) {
            let detail = format!("a label is one line of at most {} bytes", limits::NAME_BYTES);
            return Err(invalid("label", detail));
        }
        let expires = self.expiry()?;
        let wanted = self.actions.as_ref().unwrap_or(&whole.actions);
        let actions: Vec<_> =
            Action::VARIANTS.iter().copied().filter(|action| wanted.contains(action)).collect();
        if actions.is_empty() {
            return Err(invalid("actions", "a token has at least one action"));
        }
        let prefixes = self.prefixes.unwrap_or(whole.prefixes);
        check_prefixes(&prefixes)?;
        let id = format!("{:012x}", fastrand::u64(..1 << 48));
        Ok(About { id, label: self.label, actions, prefixes, created: whole.created, expires })
    }

    fn expiry(&self) -> Result<Option<Timestamp>> {
        let now = Timestamp::now();
        match (&self.expires, self.expires_in_seconds) {
            (None, None) => Ok(None),
            (None, Some(seconds)) => {
                Ok(Some(now + SignedDuration::from_secs(seconds.get().into())))
            }
            (Some(text), None) => match time::parse(text) {
                Ok(expires) if expires > now => Ok(Some(expires)),
                Ok(expires) => Err(invalid("expires", format!("{expires} has passed"))),
                Err(detail) => Err(invalid("expires", detail)),
            },
            (Some(_), Some(_)) => {
                Err(invalid("expires", "give `expires` or `expires_in_seconds`, not both"))
            }
        }
    }
}

fn check_prefixes(prefixes: &[String]) -> Result<()> {
    if !(1..=limits::TOKEN_PREFIXES).contains(&prefixes.len()) {
        let detail = format!("a token has 1 to {} prefixes", limits::TOKEN_PREFIXES);
        return Err(invalid("prefixes", detail));
    }
    match prefixes.iter().position(|prefix| check_name(&format!("{prefix}x")).is_err()) {
        None => Ok(()),
        Some(at) => {
            let detail = format!("no name starts with {:?}", Error::excerpt(&prefixes[at]));
            Err(Error::new(Code::InvalidName, detail).within(at).within("prefixes"))
        }
    }
}

fn invalid(field: &str, detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidField, detail).within(field)
}

impl Tenants {
    pub fn tokens(&self, name: &str) -> Result<Vec<About>> {
        let saved = self.saved(name).ok_or_else(|| registry::missing(name))?;
        Ok(saved.tokens.iter().map(|token| token.about.clone()).collect())
    }

    pub fn issue_token(&self, name: &str, wanted: NewToken) -> Result<Issued> {
        let (Token { blake3, about }, secret) = Token::new_main()?;
        let about = wanted.narrow(about)?;
        let issued = Issued { about: about.clone(), token: secret };
        self.change(name, Deed::new("issue-token", &about), |saved| {
            saved.tokens.retain(|it| it.about.expires.is_none_or(|at| at > Timestamp::now()));
            if saved.tokens.len() >= limits::TENANT_TOKENS {
                let detail = format!("a tenant has at most {} tokens", limits::TENANT_TOKENS);
                return Err(Error::new(Code::LimitExceeded, detail));
            }
            saved.tokens.push(Token { blake3, about });
            Ok(())
        })?;
        Ok(issued)
    }

    pub fn revoke_token(&self, name: &str, id: &str) -> Result<()> {
        let revoked = self.change(name, Deed::new("revoke-token", json!({"id": id})), |saved| {
            let missing = format!("{name} has no token {:?}", Error::excerpt(id));
            let at = saved.tokens.iter().position(|token| token.about.id == id);
            saved.tokens.remove(at.ok_or(Error::new(Code::NotFound, missing))?);
            Ok(())
        });
        revoked.map(drop)
    }

    /// Revokes the main token, if there still is one, and gives its successor.
    pub fn replace_token(&self, name: &str) -> Result<String> {
        let (token, secret) = Token::new_main()?;
        self.change(name, Deed::new("replace-token", json!({"id": MAIN})), |saved| {
            saved.tokens.retain(|token| token.about.id != MAIN);
            saved.tokens.insert(0, token);
            Ok(())
        })?;
        Ok(secret)
    }
}
