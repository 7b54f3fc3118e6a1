//! Tokens, and the walls between tenants.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use wavegate_tests::{Server, Setup, devices};

use crate::descriptor::{declared, ints, stored, unary, with, y};

#[test]
fn health_needs_no_token() {
    let stranger = Server::shared().client(None);
    stranger.get("/healthz").expect(200);
    stranger.get("/readyz").expect(200);
}

#[test]
fn everything_else_needs_a_whole_and_right_token() {
    let server = Server::shared();
    let token = server.tenant().token().to_owned();
    let routes = [
        ("POST", "/v1/jobs"),
        ("GET", "/v1/devices"),
        ("GET", "/v1/usage"),
        ("GET", "/v1/tensors"),
        ("GET", "/v1/tensors/shared/t"),
        ("PUT", "/v1/waves/w"),
        ("DELETE", "/v1/modules/m"),
        ("POST", "/v1/admin/tenants"),
    ];
    for wrong in [None, Some(""), Some(&token[1..]), Some(&format!("{token}0"))] {
        for (method, path) in routes {
            let reply = server.client(wrong).request(method, path).send();
            let reply = reply.refused(401, "unauthorized");
            assert!(reply.header("www-authenticate").starts_with("Bearer"));
        }
    }
    let stranger = server.client(None);
    let as_scheme = |scheme: &str| {
        let credentials = format!("{scheme} {token}");
        stranger.request("GET", "/v1/usage").header("authorization", &credentials).send()
    };
    as_scheme("Basic").refused(401, "unauthorized");
    as_scheme("bearer").expect(200);
}

#[test]
fn only_the_operator_makes_tenants() {
    let server = Server::shared();
    let (admin, path, acme) = (server.admin(), "/v1/admin/tenants", json!({"name": "acme"}));
    server.tenant().post(path, &acme).refused(403, "forbidden");

    let made = admin.post(path, &acme).expect(201).json();
    assert_eq!(made["name"], "acme");
    admin.post(path, &acme).refused(409, "conflict");
    server.client(made["token"].as_str()).get("/v1/usage").expect(200);

    admin.post(path, &json!({"name": "a/b"})).refused(422, "invalid-name").at("/name");
    let misspelt = json!({"name": "other", "quota": {"memory_byte": 1}});
    admin.post(path, &misspelt).refused(422, "unknown-field").at("/quota/memory_byte");
}

fn holds(path: &Path, secret: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), secret)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(secret),
    }
}

#[test]
fn tokens_are_not_left_lying_about() {
    let server = Server::start(Setup::without_drivers());
    let mode = fs::metadata(server.data().join("admin.token")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let (admin, tenant) = (server.admin(), server.tenant());
    assert!(holds(&server.data(), admin.token()));
    assert!(!holds(&server.data(), tenant.token()));
    assert!(!server.log().contains(admin.token()) && !server.log().contains(tenant.token()));
}

#[test]
fn the_operators_token_can_come_from_the_environment() {
    let token = "a-token-that-the-operator-chose-for-this-test";
    let mut setup = Setup::without_drivers();
    setup.env.push(("WAVEGATE_ADMIN_TOKEN", token.into()));
    let server = Server::start(setup);
    server.client(Some(token)).post("/v1/admin/tenants", &json!({"name": "acme"})).expect(201);
    assert!(!server.data().join("admin.token").exists());
}

#[test]
fn anothers_things_answer_exactly_as_if_they_did_not_exist() {
    let server = Server::shared();
    let (owner, other) = (server.tenant(), server.tenant());
    let mut call = unary("Call", ints(&[1]));
    call["wave"]["nodes"][0]["attrs"] = json!({"wave": "secret"});
    let attempts = || {
        let replies = [
            other.get("/v1/tensors/secret"),
            other.delete("/v1/tensors/secret"),
            other.get("/v1/waves/secret"),
            other.delete("/v1/waves/secret"),
            other.job(&unary("Neg", stored("secret"))),
            other.job(&unary("Neg", stored("kept"))),
            other.job(&json!({"wave": "secret", "inputs": {"x": ints(&[1])}})),
            other.job(&call),
        ];
        let lists = ["/v1/tensors", "/v1/waves"].map(|path| other.get(path).expect(200).json());
        (replies.map(|reply| reply.refused(404, "not-found").json()), lists)
    };
    let before = attempts();
    owner.put("/v1/tensors/secret", &ints(&[42])).ok();
    owner.put("/v1/waves/secret", &declared("Neg")).ok();
    owner.run(&with(&call, json!({"keep": {"y": "kept"}})));
    assert_eq!(attempts(), before);
    assert_eq!(owner.get("/v1/tensors/secret").expect(200).json(), ints(&[42]));
}

#[test]
fn one_descriptor_means_each_tenants_own_things() {
    let tenants = [1, 2].map(|value| (Server::shared().tenant(), ints(&[value; 2000])));
    let mut job = unary("Identity", json!(null));
    job["wave"]["constants"] = json!({"x": stored("weights")});
    job["inputs"] = json!({});
    for (tenant, weights) in &tenants {
        tenant.put("/v1/tensors/weights", weights).ok();
    }
    for device in devices() {
        for (tenant, weights) in &tenants {
            assert_eq!(y(tenant, &device.pin(&job)), *weights);
        }
    }
}

#[test]
fn tenants_can_use_what_the_operator_publishes_but_not_change_it() {
    let server = Server::shared();
    let (admin, tenant) = (server.admin(), server.tenant());
    admin.put("/v1/waves/shared/published", &declared("Neg")).ok();
    let job = json!({"wave": "shared/published", "inputs": {"x": stored("shared/published")}});
    for version in [1, 2] {
        admin.put("/v1/tensors/shared/published", &ints(&[version])).ok();
        for device in devices() {
            assert_eq!(y(&tenant, &device.pin(&job)), ints(&[-version]));
        }
    }
    let path = "/v1/tensors/shared/published";
    tenant.put(path, &ints(&[0])).refused(403, "forbidden");
    tenant.delete(path).refused(403, "forbidden");
    for field in ["store", "keep"] {
        let overwrite = with(&job, json!({field: {"y": "shared/published"}}));
        tenant.job(&overwrite).refused(403, "forbidden");
    }
    assert_eq!(tenant.get(path).expect(200).json(), ints(&[2]));
    tenant.get("/v1/tensors/published").refused(404, "not-found");
    assert_eq!(y(&admin, &job), ints(&[-2]));
}

#[test]
fn the_operators_other_things_stay_private_even_through_a_published_wave() {
    let server = Server::shared();
    let (admin, tenant) = (server.admin(), server.tenant());
    admin.put("/v1/tensors/private", &ints(&[10])).ok();
    for path in ["/v1/tensors/private", "/v1/tensors/shared/private"] {
        tenant.get(path).refused(404, "not-found");
    }
    let wave = json!({"constants": {"y": stored("private")}, "outputs": ["y"]});
    admin.put("/v1/waves/leak", &wave).ok();
    admin.put("/v1/waves/shared/leak", &wave).expect(422).at("/constants/y/ref");
    tenant.job(&json!({"wave": "shared/leak"})).refused(404, "not-found");
}
