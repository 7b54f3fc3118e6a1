//! Async jobs are the cluster's, whichever node is asked.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use wavegate_tests::{Nats, Node, eventually};

use super::{acme, allow, await_roster, metric, nodes, roster, runner, small};
use crate::checkpoints::{assert_resumed, lines, stalling, until_stalled};
use crate::descriptor::{binary, endless, ints, ones, stored, unary, with};
use crate::events::events;
use crate::modules::{component, probe, upload};
use crate::queue::{await_status, post, submit};
use crate::wire::LONG_MS;

#[test]
fn any_node_takes_lists_reads_and_cancels_any_job() {
    let nats = Nats::start(3);
    let nodes = nodes::<3>(&nats);
    let tenant = acme(&nodes[0]);
    let [a, b, c] = nodes.each_ref().map(|node| node.as_(&tenant));
    let job = unary("Neg", ints(&[4]));
    let places = thread::scope(|scope| {
        let place =
            |client| post(client, &job, Some("k")).expect(202).header("location").to_owned();
        [&a, &b, &c, &a, &b, &c]
            .map(|it| scope.spawn(move || place(it)))
            .map(|it| it.join().unwrap())
    });
    assert!(places.iter().all(|place| *place == places[0]), "{places:?}");
    assert_eq!(await_status(&b, &places[0], "succeeded")["outputs"]["y"], ints(&[-4]));
    nodes[2].tenant().get(&places[0]).refused(404, "not-found");

    // Too long for a record, and too long for one message.
    for count in [1_000, 300_000] {
        let path = submit(&a, &unary("Neg", ints(&vec![1000; count])));
        assert_eq!(await_status(&c, &path, "succeeded")["outputs"]["y"], ints(&vec![-1000; count]));
    }

    let long = [(); 3].map(|()| submit(&a, &endless(LONG_MS)));
    for (client, path) in [&a, &b, &c].iter().flat_map(|it| long.iter().map(move |path| (it, path)))
    {
        await_status(client, path, "running");
    }
    eventually("each node has one", || roster(&nodes[0]).iter().all(|it| it["async_jobs"] == 1));
    assert_eq!(c.get("/v1/jobs").json()["jobs"].as_array().unwrap().len(), 6);
    long.iter().for_each(|path| assert_eq!(b.delete(path).json()["status"], "cancelled"));
    eventually("they stop", || roster(&nodes[0]).iter().all(|it| it["async_jobs"] == 0));
}

#[test]
fn followers_on_every_node_get_every_event_of_a_short_job() {
    let Some(component) = component() else { return };
    let nats = Nats::start(3);
    let nodes = nodes::<2>(&nats);
    upload(&nodes[0].admin(), "shared/probe", &component).ok();
    let tenant = acme(&nodes[0]);
    let large = format!("\"{}\"", "x".repeat(200_000));
    for (node, json) in nodes.iter().flat_map(|node| [(node, "5"), (node, &large)]) {
        allow(node, 0);
        let then = json!({"do": "echo", "value": 7});
        let client = node.as_(&tenant);
        let path =
            submit(&client, &probe(json!({"do": "emit", "json": json, "count": 4, "then": then})));
        let follow = client.request("GET", &format!("{path}/events")).header("last-event-id", "1");
        let mut all = events(follow.send_then(|| allow(node, 1)));
        assert_eq!(all.pop().unwrap().1["result"], 7);
        let (emitted, progress): (Vec<_>, _) = all.into_iter().partition(|it| it.0 == "emit");
        assert_eq!(Vec::from_iter(emitted.iter().map(|it| it.1.to_string())), [json; 3]);
        assert!(!progress.is_empty());
        for late in &nodes {
            assert_eq!(crate::queue::heard(&late.as_(&tenant), &path, "3"), [json, "result"]);
        }
    }
}

/// A job resumes from its checkpoint on another node, and a follower on a third sees no seam.
fn resumes_elsewhere(befall: fn(&mut Node)) {
    let Some(component) = component() else { return };
    let nats = Nats::start(3);
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "[limits]\ndrain_notice_ms = 0\ndrain_ms = 500").unwrap();
    let mut setup = small();
    setup.args.push(format!("--config={}", config.path().display()));
    let mut nodes = [(); 3].map(|()| nats.node(setup.clone()));
    upload(&nodes[0].admin(), "shared/probe", &component).ok();
    let tenant = acme(&nodes[0]);
    let path = submit(&tenant, &stalling());
    let victim = runner(&nodes);
    nodes.swap(0, victim);
    let client = nodes[1].as_(&tenant);
    let mut lines = lines(&nodes[1], &client, &path);
    let mut seen = until_stalled(&mut lines);
    befall(&mut nodes[0]);
    seen.extend(lines);
    let ids = Vec::from_iter(seen.iter().filter_map(|line| line.strip_prefix("id: ")));
    assert_eq!(ids, ["1", "2", "3", "4", "5", "6", "7"]);
    assert_resumed(&client, &path);
}

#[test]
fn a_dead_nodes_job_resumes_elsewhere() {
    resumes_elsewhere(|node| node.kill());
}

#[test]
fn a_drained_nodes_job_resumes_elsewhere() {
    resumes_elsewhere(|node| assert!(node.terminate().success()));
}

/// A node is away while its job is run elsewhere, and then has an outcome of its own.
fn changes_nothing(leave: fn(&Node), come_back: fn(&Node)) {
    const TIMEOUT: Duration = Duration::from_secs(10);
    let Some(component) = component() else { return };
    let nats = Nats::start(3);
    let mut nodes = nodes::<2>(&nats);
    upload(&nodes[0].admin(), "shared/probe", &component).ok();
    let tenant = acme(&nodes[0]);
    // So that neither run spends its time on loading the module.
    let echo = probe(json!({"do": "echo", "value": 7}));
    nodes.iter().for_each(|node| drop(node.as_(&tenant).run(&echo)));
    // Its first run ends by failing, at a deadline that passes while its node is away.
    let limits = json!({"limits": {"timeout_ms": TIMEOUT.as_millis() as u64}});
    let path = submit(&tenant, &with(&stalling(), limits));
    let victim = runner(&nodes);
    nodes.swap(0, victim);
    let ([late, heir], deadline) = (&nodes, Instant::now() + TIMEOUT);
    let [tenant, client] = [late, heir].map(|node| node.as_(&tenant));
    until_stalled(&mut lines(late, &tenant, &path));
    leave(late);

    assert_resumed(&client, &path);
    let result = client.get(&path).json();
    client.put("/v1/tensors/y", &ints(&[9])).ok();
    thread::sleep(deadline.saturating_duration_since(Instant::now()));
    come_back(late);
    await_roster(heir, 2);
    eventually("the first run is over", || roster(heir).iter().all(|it| it["async_jobs"] == 0));
    for client in [&client, &tenant] {
        eventually("the node is ready", || client.get("/readyz").status == 200);
        assert_eq!(client.get(&path).json(), result);
        assert_eq!(client.get("/v1/tensors/y").json(), ints(&[9]));
    }
}

#[test]
fn a_frozen_node_that_comes_back_late_changes_nothing() {
    changes_nothing(|node| node.process().stop(), |node| node.process().resume());
}

#[test]
fn a_node_whose_commit_is_held_up_changes_nothing() {
    changes_nothing(Node::cut, |node| {
        eventually("it is committing", || node.log().contains("async job failed"));
        node.heal();
    });
}

#[test]
fn one_tenants_backlog_holds_up_no_other_and_is_there_to_scale_on() {
    let nats = Nats::start(3);
    let [first] = nodes(&nats);
    let (greedy, modest) = (first.tenant_with(json!({"concurrent_jobs": 20})), first.tenant());
    let paths = [(); 30].map(|()| submit(&greedy, &endless(LONG_MS)));
    let waiting = |node| metric(node, "wavegate_waiting_jobs{device=\"auto\"}");
    await_status(&greedy, &paths[15], "running");
    eventually("four more could run", || waiting(&first) == 4.0);
    await_status(&modest, &submit(&modest, &unary("Neg", ints(&[1]))), "succeeded");

    let second = nats.node(small());
    await_status(&greedy, &paths[19], "running");
    eventually("only the quota holds jobs back", || waiting(&first) + waiting(&second) == 0.0);
    assert_eq!(greedy.get(&paths[20]).json()["status"], "queued");
}

/// Of twelve jobs on a large tensor, the most that one of three nodes runs.
fn most_on_one_node() -> f64 {
    let nats = Nats::start(3);
    let nodes = nodes::<3>(&nats);
    let tenant = acme(&nodes[0]);
    tenant.run(&with(&ones(1 << 19), json!({"store": {"y": "large"}})));
    let job = binary("Gather", stored("large"), ints(&[7]));
    let run = || await_status(&tenant, &submit(&tenant, &job), "succeeded");
    let waves = || nodes.each_ref().map(|node| metric(node, "wavegate_waves_total"));
    run();
    let is_heard = |node| roster(node).iter().any(|it| it["warm_tensors"] == 1);
    eventually("all have heard who has it", || nodes.iter().all(is_heard));
    let before = waves();
    (0..12).for_each(|_| drop(run()));
    waves().iter().zip(before).map(|(now, before)| now - before).fold(0.0, f64::max)
}

#[test]
fn jobs_go_to_the_node_that_has_their_tensors() {
    // A node that is slow to answer one offer is passed over, and then two have the tensor.
    eventually("one node runs them all", || most_on_one_node() == 12.0);
}

#[test]
fn jobs_whose_tickets_are_lost_still_run() {
    let nats = Nats::start(3);
    let [node] = nodes(&nats);
    let tenant = acme(&node);
    allow(&node, 0);
    let paths = [(); 5].map(|()| submit(&tenant, &unary("Neg", ints(&[1]))));
    let mut purged = 0;
    eventually("the tickets are gone", || {
        purged += nats.ask("$JS.API.STREAM.PURGE.WAVEGATE_JOBS")["purged"].as_u64().unwrap_or(0);
        purged >= 5
    });
    allow(&node, 2);
    paths.iter().for_each(|path| drop(await_status(&tenant, path, "succeeded")));
}

#[test]
fn queued_jobs_outlast_all_of_nats_and_all_nodes() {
    let mut nats = Nats::start(3);
    let mut nodes = nodes::<2>(&nats);
    let (tenant, job) = (acme(&nodes[0]), unary("Neg", ints(&[1])));
    await_status(&tenant, &submit(&tenant, &job), "succeeded");
    allow(&nodes[0], 0);
    let paths = [(); 20].map(|()| submit(&tenant, &job));
    nodes.iter_mut().for_each(|node| node.kill());
    (0..3).for_each(|server| nats.kill(server));
    (0..3).for_each(|server| nats.restart(server));
    let heir = nats.node(small());
    allow(&heir, 4);
    paths.iter().for_each(|path| drop(await_status(&heir.as_(&tenant), path, "succeeded")));
}

#[test]
fn a_deleted_tenants_jobs_stop_everywhere_and_its_name_can_be_used_again() {
    let nats = Nats::start(1);
    let nodes = nodes::<2>(&nats);
    let running =
        |node| roster(node).iter().map(|it| it["async_jobs"].as_u64().unwrap()).sum::<u64>();
    let tenant = acme(&nodes[0]);
    allow(&nodes[0], 2);
    (0..5).for_each(|_| drop(submit(&tenant, &endless(LONG_MS))));
    eventually("two run", || running(&nodes[0]) == 2);
    nodes[1].admin().delete("/v1/admin/tenants/acme").ok();
    eventually("none runs", || running(&nodes[0]) == 0);
    for client in [acme(&nodes[1]), nodes[0].admin()] {
        await_status(&client, &submit(&client, &unary("Neg", ints(&[1]))), "succeeded");
    }
}
