//! A job's events, and then its end, as server-sent events.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{Reply, typed};
use crate::job::{Event, Failure, frame};

pub const EVENT_STREAM: &str = "text/event-stream";

/// The job runs as a task of its own, so that it meets its deadline even if the caller stops
/// reading. Dropping the reply cancels it. `admitted` is kept until the last event has been taken.
pub async fn follow(
    job: impl Future<Output = Result<Bytes, Failure>> + Send + 'static,
    mut events: mpsc::Receiver<Event>,
    admitted: impl Send + 'static,
) -> Reply {
    let mut task = JoinSet::new();
    task.spawn(job);
    let end = async move {
        let _admitted = admitted;
        task.join_all().await.remove(0)
    };
    // Until the first event, a failure can still have its own status.
    let body = match events.recv().await {
        None => Body::from(frame("result", &end.await?)),
        Some(first) => {
            let rest = stream::poll_fn(move |context| events.poll_recv(context));
            let last = stream::once(end).map(|outcome| match outcome {
                Ok(result) => frame("result", &result),
                Err(failure) => frame("error", &failure.into_problem().1),
            });
            let frames = stream::iter([first]).chain(rest).map(|event| event.frame()).chain(last);
            Body::from_stream(frames.map(Ok::<_, Infallible>))
        }
    };
    Ok(reply(body))
}

pub fn reply(events: Body) -> Response {
    let mut response = typed(EVENT_STREAM, events);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub fn is_event_stream(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == EVENT_STREAM)
}
