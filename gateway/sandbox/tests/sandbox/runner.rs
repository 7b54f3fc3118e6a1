//! The built-in guest, and the pool.

use std::sync::Arc;

use tokio::task::JoinSet;
use wavegate_sandbox::Sandbox;
use wavegate_wave::{Code, Error, limits};

use crate::mock::{Mock, vector};
use crate::{ample, brief};

fn with_input(value: f32) -> Mock {
    Mock { inputs: vec![("x".into(), vector(&[value]))], ..Mock::default() }
}

#[tokio::test]
async fn gives_the_outputs_of_the_largest_wave_in_order() {
    let sandbox = Sandbox::new(1).unwrap();
    let port = |index| (format!("{index:0>0$}", limits::NAME_BYTES), vector(&[index as f32]));
    let inputs: Vec<_> = (0..limits::WAVE_PORTS).rev().map(port).collect();
    let host = Mock { inputs: inputs.clone(), ..Mock::default() };
    let outcome = sandbox.run(sandbox.runner(), host, ample()).await;
    assert_eq!(outcome.result, Ok(None));
    assert_eq!(outcome.host.outputs, inputs);
    assert!(outcome.guest_ns > 0);
}

#[tokio::test]
async fn passes_on_the_hosts_error_intact() {
    let sandbox = Sandbox::new(1).unwrap();
    let error = Error::new(Code::ShapeMismatch, "2 is not 3 ≠").within("x").within("inputs");
    let host = Mock { refusal: Some(error.clone()), ..with_input(1.0) };
    assert_eq!(sandbox.run(sandbox.runner(), host, ample()).await.result, Err(error));
}

#[tokio::test]
async fn meets_its_deadline_while_it_waits() {
    let sandbox = Sandbox::new(1).unwrap();
    let outcome =
        sandbox.run(sandbox.runner(), Mock { stuck: true, ..with_input(1.0) }, brief()).await;
    assert_eq!(outcome.result.unwrap_err().code, Code::DeadlineExceeded);
    assert_eq!(outcome.host.completions.len(), 1);
}

#[tokio::test]
async fn jobs_beyond_the_slots_wait_their_turn() {
    let sandbox = Arc::new(Sandbox::new(4).unwrap());
    let jobs = (0..100u8).map(|index| {
        let sandbox = sandbox.clone();
        async move {
            let outcome = sandbox.run(sandbox.runner(), with_input(index.into()), ample()).await;
            assert_eq!(outcome.host.outputs, [("y".into(), vector(&[index.into()]))]);
        }
    });
    jobs.collect::<JoinSet<_>>().join_all().await;
}

#[tokio::test]
async fn a_full_pool_holds_a_job_until_its_deadline_or_a_cancellation() {
    let sandbox = Arc::new(Sandbox::new(4).unwrap());
    let mut stuck = JoinSet::new();
    for sandbox in vec![sandbox.clone(); 4] {
        let host = Mock { stuck: true, ..with_input(0.0) };
        stuck.spawn(async move { sandbox.run(sandbox.runner(), host, ample()).await.result });
    }
    tokio::task::yield_now().await;
    let error = sandbox.run(sandbox.runner(), with_input(1.0), brief()).await.result.unwrap_err();
    assert!(error.detail.contains("waited for a sandbox"), "{error}");

    stuck.abort_all();
    assert_eq!(sandbox.run(sandbox.runner(), with_input(1.0), ample()).await.result, Ok(None));
}

#[test]
fn a_process_has_room_for_many_workers() {
    let sandboxes: Result<Vec<_>, _> = (0..16).map(|_| Sandbox::new(256)).collect();
    assert_eq!(sandboxes.err(), None);
}
