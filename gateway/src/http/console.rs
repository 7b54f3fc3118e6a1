//! The console's files. They need no token, since they hold nothing of a tenant's.

use axum::http::Uri;
use axum::response::IntoResponse;
use wavegate_console::{FILES, HEADERS, PAGE};
use wavegate_wave::{Code, Error};

use super::{Reply, typed};

pub async fn file(uri: Uri) -> Reply {
    let name = uri.path().strip_prefix("/console/").unwrap_or(PAGE);
    let file = FILES.iter().find(|file| file.name == name).ok_or_else(|| {
        Error::new(Code::NotFound, format!("the console has no file {:?}", Error::excerpt(name)))
    })?;
    Ok((HEADERS, typed(file.media_type, file.text)).into_response())
}
