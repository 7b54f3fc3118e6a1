//! Lists, a page at a time.

use std::num::NonZero;

use axum::extract::Query;
use axum::http::Uri;
use axum::response::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wavegate_wave::{Code, Error, Result, limits};

use super::{Caller, Reply};
use crate::tenants::{Kind, Thing};

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Page {
    pub prefix: String,
    pub after: String,
    pub limit: Option<NonZero<usize>>,
}

impl Page {
    pub fn limit(&self) -> usize {
        self.limit.map_or(limits::PAGE_ITEMS, |limit| limit.get().min(limits::PAGE_ITEMS))
    }

    /// `items` are named and in order, from the page's first on.
    pub fn reply<'a>(
        &self,
        field: &str,
        mut items: impl Iterator<Item = (&'a str, Value)>,
    ) -> Response {
        let (names, page): (Vec<_>, Vec<_>) = items.by_ref().take(self.limit()).unzip();
        super::json(json!({field: page, "next": items.next().and(names.last())}))
    }
}

pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    match Query::try_from_uri(uri) {
        Ok(Query(query)) => Ok(query),
        Err(rejection) => Err(Error::new(Code::BadRequest, Error::excerpt(&rejection.body_text()))),
    }
}

pub fn of_things(
    kind: Kind,
    caller: &Caller,
    uri: &Uri,
    describe: impl Fn(&str, &Thing) -> Value,
) -> Reply {
    let (page, view) = (query::<Page>(uri)?, caller.view());
    let things = view.list(kind, &page.prefix, &page.after);
    Ok(page
        .reply(&format!("{kind}s"), things.map(|(name, thing)| (&**name, describe(name, thing)))))
}
