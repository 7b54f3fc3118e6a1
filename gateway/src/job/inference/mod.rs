//! A request in the Open Inference Protocol as a job, and the job's result as its response.

mod datatype;
mod request;
mod response;

use wavegate_wave::{Code, Error, Result};

pub use self::datatype::Datatype;
pub use self::request::{Call, Request};
pub use self::response::{Response, Wishes};
use crate::tenants::{Kind, View};

/// A stored thing has no other version than its latest.
pub const VERSION: &str = "1";

/// A model is a stored wave, or else a stored module.
pub fn kind_of(view: &View, model: &str) -> Result<Kind> {
    if view.find(Kind::Wave, model).is_some() {
        return Ok(Kind::Wave);
    }
    view.get(Kind::Module, model).map(|_| Kind::Module).map_err(|error| match error.code {
        Code::NotFound => {
            let detail = format!("there is no wave or module named {:?}", Error::excerpt(model));
            Error::new(Code::NotFound, detail)
        }
        _ => error,
    })
}
