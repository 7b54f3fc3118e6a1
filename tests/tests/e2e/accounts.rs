//! What the operator reads: the audit log, metered use, the metrics and the log.

use std::time::{Duration, SystemTime};
use std::{fs, thread};

use serde_json::{Value, json};
use wavegate_tests::{Client, Server, Setup, devices, eventually};

use crate::descriptor::{endless, ints, ones, stored, unary};
use crate::settings::configured;
use crate::tenants::{ACME, acme};
use crate::wire::{LONG_MS, Posted};

fn billed(server: &Server, query: &str) -> Value {
    server.admin().get(&format!("/v1/admin/usage?{query}")).expect(200).json()
}

/// The value of the series that is written so.
pub fn metric(server: &Server, series: &str) -> f64 {
    let text = String::from_utf8(server.admin().get("/metrics").expect(200).body).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("wavegate_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
}

#[test]
fn the_audit_log_has_every_action_in_order_after_a_kill() {
    let mut server = Server::start(Setup::without_drivers());
    let (admin, tenant) = (server.admin(), acme(&server));
    tenant.get("/v1/admin/audit").refused(403, "forbidden");
    admin.request("PATCH", ACME).json(&json!({"suspended": true})).ok();
    admin.request("PATCH", ACME).json(&json!({"suspended": 1})).expect(422);
    let issued = admin.post(&format!("{ACME}/tokens"), &json!({"label": "ci"})).json();
    admin.delete(&format!("{ACME}/tokens/{}", issued["id"].as_str().unwrap())).ok();
    admin.request("POST", &format!("{ACME}/token")).send().ok();
    admin.put("/v1/tensors/shared/w", &ints(&[1])).ok();
    admin.delete("/v1/tensors/shared/w").ok();
    admin.delete(ACME).ok();
    server.kill();
    server.restart();

    let read = |query: &str| {
        let (mut entries, mut after) = (Vec::new(), json!(""));
        while let Some(id) = after.as_str() {
            let mut page =
                server.admin().get(&format!("/v1/admin/audit?limit=3&after={id}{query}")).json();
            entries.append(page["entries"].as_array_mut().unwrap());
            after = page["next"].take();
        }
        entries
    };
    let entries = read("");
    let actions: Vec<_> = entries.iter().map(|entry| entry["action"].as_str().unwrap()).collect();
    let expected = "create-tenant change-tenant issue-token revoke-token replace-token \
                    publish-tensor withdraw-tensor delete-tenant";
    assert_eq!(actions.join(" "), expected);
    assert_eq!(entries[0]["details"], json!({"quota": {"weight": 3}, "native_kernels": false}));
    assert_eq!(entries[1]["details"], json!({"suspended": true}));
    assert!(!json!(entries).to_string().contains("wg_"));
    assert_eq!((read("&tenant=acme").len(), read("&tenant=acm").len()), (6, 0));
}

#[test]
fn metered_use_is_the_sum_of_the_jobs_across_restarts_and_a_deletion() {
    let mut server =
        Server::start(Setup { args: vec!["--workers=2".into()], ..Setup::without_drivers() });
    let (token, mut sums) = (acme(&server).token().to_owned(), [0; 2]);
    let mut work = |server: &Server| {
        for _ in 0..4 {
            let usage = server.client(Some(&token)).run(&ones(100_000))["usage"].take();
            sums[0] += usage["device_ns"].as_u64().unwrap();
            sums[1] += usage["guest_ns"].as_u64().unwrap();
        }
    };
    work(&server);
    server.terminate();
    server.restart();
    let journal = server.data().join("wavegate.sqlite-wal");
    let saves = || fs::read(&journal).unwrap_or_default().windows(9).any(|it| it == b"\"jobs\":8,");
    work(&server);
    eventually("the use is saved unasked", saves);
    // Waits for that commit's end.
    server.admin().get("/v1/admin/audit").ok();
    server.kill();
    server.restart();
    assert_eq!(server.client(Some(&token)).usage("jobs"), 8);
    work(&server);
    server.admin().delete(ACME).ok();
    server.kill();
    server.restart();

    let bill = billed(&server, "tenant=acme");
    assert_eq!(
        json!([bill["jobs"], bill["device_ns"], bill["guest_ns"]]),
        json!([12, sums[0], sums[1]])
    );
    assert!(bill["device_byte_seconds"].as_f64().unwrap() >= 0.39e6 * sums[0] as f64 / 1e9);
    assert_eq!(acme(&server).usage("jobs"), 0);
    assert_eq!(billed(&server, "")["usage"][0]["jobs"], 12);
}

#[test]
fn periods_add_up_and_storage_is_billed_by_the_second() {
    let server = Server::start(Setup::without_drivers());
    let (tenant, began) = (acme(&server), SystemTime::now());
    tenant.put("/v1/tensors/t", &ints(&[0; 250])).ok();
    tenant.run(&unary("Neg", stored("t")));
    server.tenant().run(&ones(1));
    thread::sleep(Duration::from_millis(300));
    let byte_seconds = billed(&server, "tenant=acme")["stored_byte_seconds"].as_f64().unwrap();
    assert!(
        (300.0..1000.0 * (began.elapsed().unwrap().as_secs_f64() + 1.0)).contains(&byte_seconds)
    );

    let minute = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 * 60;
    let jobs =
        |query: String| billed(&server, &format!("tenant=acme&{query}"))["jobs"].as_u64().unwrap();
    let around = |cut: u64| [jobs(format!("to={cut}")), jobs(format!("from={cut}"))];
    assert_eq!((around(minute - 600), around(minute + 60)), ([0, 1], [1, 0]));
    assert_eq!(around(minute).iter().sum::<u64>(), 1);
    let first = billed(&server, "limit=1");
    assert_eq!((&first["usage"][0]["tenant"], &first["next"]), (&json!("acme"), &json!("acme")));
    assert_eq!(billed(&server, "after=acme")["usage"].as_array().unwrap().len(), 1);

    let ask = |client: &Client, query: &str| client.get(&format!("/v1/admin/usage?{query}"));
    ask(&tenant, "tenant=acme").refused(403, "forbidden");
    ask(&server.admin(), "tenant=acm").refused(404, "not-found");
    ask(&server.admin(), "from=yesterday").refused(400, "bad-request").naming("yesterday");
    ask(&server.admin(), "from=2030-01-02&to=2030-01-01").refused(400, "bad-request");
}

#[test]
fn a_job_that_a_deletion_stops_is_billed() {
    let server = Server::start(Setup::without_drivers());
    let mut jobs = 0;
    // One may be stopped before it has had the device. Namesakes have one bill.
    eventually("device time is billed", || {
        let tenant = acme(&server);
        let running = Posted::new(&server, &tenant, &endless(LONG_MS));
        running.wait_until_running(&tenant);
        thread::sleep(Duration::from_millis(200));
        server.admin().delete(ACME).ok();
        assert_eq!(running.status(), 401);
        jobs += 1;
        billed(&server, "tenant=acme")["device_ns"] != 0
    });
    eventually("each job is counted", || billed(&server, "tenant=acme")["failed_jobs"] == jobs);
}

#[test]
fn the_metrics_add_up_the_workers() {
    let server = configured("workers = 2");
    let (token, mut jobs) = (server.tenant().token().to_owned(), 0.0);
    for device in devices() {
        let run = |_| server.client(Some(&token)).run(&device.pin(&unary("Neg", ints(&[1]))));
        (0..4).map(run).for_each(|_| jobs += 1.0);
        let of = |family: &str, more: &str| {
            metric(&server, &format!("{family}{{device=\"{}\"{more}}}", device.id))
        };
        assert_eq!(of("waves_total", ""), 4.0);
        for stage in ["contract-validate-and-reserve", "lane-reserve-submit-and-arm"] {
            assert_eq!(of("stage_seconds_count", &format!(",stage=\"{stage}\"")), 4.0);
            assert!(of("stage_seconds_sum", &format!(",stage=\"{stage}\"")) > 0.0);
        }
        assert!(of("device_budget_bytes", "") > 0.0);
        assert_eq!(of("graph_updates_total", ",outcome=\"other\""), 0.0);
    }
    let tenant = server.client(Some(&token));
    tenant.get("/metrics").refused(403, "forbidden");
    assert_eq!(metric(&server, r#"request_seconds_count{route="/v1/jobs",status="200"}"#), jobs);
    assert_eq!(metric(&server, r#"failures_total{code="forbidden"}"#), 1.0);
    let cpu = devices().iter().find(|device| device.id == "cpu:0");
    if let Some(cpu) = cpu {
        let series = r#"candidate_dispatches_total{device="cpu:0",candidate="shared-runtime"}"#;
        let (before, mut job) = (metric(&server, series), cpu.pin(&ones(3)));
        job["candidate"] = "shared-runtime".into();
        tenant.run(&job);
        assert_eq!(metric(&server, series), before + 1.0);
    }
}

#[test]
fn the_metrics_show_a_devices_load_and_its_sidecars_end() {
    let server = Server::start(Setup::without_drivers());
    let (tenant, of) =
        (server.tenant(), |name| metric(&server, &format!(r#"{name}{{device="cpu:0"}}"#)));
    let running = Posted::new(&server, &tenant, &endless(LONG_MS));
    running.wait_until_running(&tenant);
    eventually("the wave shows", || of("waves_in_flight") == 1.0 && of("device_used_bytes") > 0.0);
    assert_eq!((metric(&server, "running_jobs"), of("sidecar_restarts_total")), (1.0, 0.0));
    drop(running);
    eventually("the wave has gone", || of("waves_in_flight") == 0.0);
    server.process().children().into_iter().for_each(|sidecar| sidecar.kill());
    eventually("the restart shows", || of("sidecar_restarts_total") == 1.0);
}

#[test]
fn failures_are_logged_with_an_id_and_nothing_that_the_client_wrote() {
    let server =
        Server::start(Setup { args: vec!["--workers=1".into()], ..Setup::without_drivers() });
    let tenant = acme(&server);
    let lines = || -> Vec<Value> {
        server.log().lines().map(|it| serde_json::from_str(it).unwrap()).collect()
    };
    tenant.run(&ones(1));
    assert!(lines().iter().all(|line| line["message"] != "request"));
    let reply = tenant.get("/v1/tensors/private?token=private").expect(404);
    let line = lines()
        .into_iter()
        .find(|line| line["request_id"] == reply.header("x-request-id"))
        .unwrap();
    let fields = ["method", "route", "status", "code", "tenant", "token_id"].map(|it| &line[it]);
    assert_eq!(json!(fields), json!(["GET", "/v1/tensors", 404, "not-found", "acme", "main"]));
    assert!(!server.log().contains("private") && !server.log().contains(tenant.token()));

    let stranger = server.client(Some("wg_wrong"));
    eventually("a flood is no longer logged", || {
        (0..200).for_each(|_| _ = stranger.get("/v1/jobs").expect(401));
        metric(&server, "unlogged_failures_total") > 0.0
    });
    assert!(!server.log().contains("wg_"));

    let talkative = configured("devices = ['cpu']\nlog_requests = true");
    let reply = talkative.tenant().job(&ones(1)).expect(200);
    assert!(talkative.log().contains(reply.header("x-request-id")));
}
