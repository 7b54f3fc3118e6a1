//! What `entry!` does around a guest's function.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, job};

pub fn call<A: DeserializeOwned, R: Serialize>(
    function: fn(A) -> Result<R>,
) -> Result<Option<String>> {
    // A panic traps, and the host quotes the end of the log in the job's error.
    std::panic::set_hook(Box::new(|panic| job::log(&panic.to_string())));
    let args = serde_json::from_str(&job::args_json())
        .map_err(|cause| Error::new(format!("bad args: {cause}")).at("/args"))?;
    let result = serde_json::to_string(&function(args)?)?;
    Ok((result != "null").then_some(result))
}
