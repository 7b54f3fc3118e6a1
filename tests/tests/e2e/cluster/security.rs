//! Credentials and TLS toward NATS, and the operator's token.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use tempfile::tempdir;
use wavegate_tests::{Server, skip, wavegate};

use super::*;
use crate::tls::certify;

const SECRET: &str = "hush/hush";

/// A node with this table works, and keeps `SECRET` out of its log.
fn assert_joins(folder: &Path, table: &str, env: &[(&'static str, &str)]) {
    let config = folder.join("wavegate.toml");
    fs::write(&config, format!("[cluster]\n{table}")).unwrap();
    let mut setup = setup(&[&format!("--config={}", config.display())]);
    setup.env.extend(env.iter().map(|&(name, value)| (name, value.to_owned())));
    let node = Server::start(setup);
    node.tenant().get("/v1/usage").ok();
    assert!(node.data().join("cluster").is_dir() && !node.log().contains("hush"), "{}", node.log());
}

fn assert_refused(folder: &Path, flags: &[&str], cause: &str) {
    let output = wavegate()
        .args(["serve", "--listen=127.0.0.1:0"])
        .args(flags)
        .current_dir(folder)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains(cause) && !said.contains("hush"), "{said}");
}

#[test]
fn a_password_or_a_token_comes_from_a_url_a_file_or_the_environment() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("secret"), format!("{SECRET}\n")).unwrap();
    let nats = Nats::start_with(1, &format!("authorization {{ user: me, password: '{SECRET}' }}"));
    let (url, with) =
        (nats.urls(), |url: &str, user: &str| url.replace("//", &format!("//{user}@")));
    assert_joins(
        folder,
        &format!("servers = ['{url}']\nuser = 'me'\npassword_file = 'secret'"),
        &[],
    );
    let env = [
        ("WAVEGATE_CLUSTER", &*url),
        ("WAVEGATE_NATS_USER", "me"),
        ("WAVEGATE_NATS_PASSWORD", SECRET),
    ];
    assert_joins(folder, "", &env);
    assert_joins(folder, &format!("servers = ['{}']", with(&url, "me:hush%2Fhush")), &[]);
    assert_refused(folder, &["--cluster", &with(&url, "me:hush")], "authorization");
    assert_refused(folder, &["--cluster", "nats://me:hush@[oops"], "nats://HOST:4222");
    assert_refused(folder, &["--cluster", &url, "--nats-token-file=absent"], "cannot read absent");

    let nats = Nats::start_with(1, &format!("authorization {{ token: '{SECRET}' }}"));
    assert_joins(folder, &format!("servers = ['{}']\ntoken_file = 'secret'", nats.urls()), &[]);
    assert_refused(folder, &["--cluster", &nats.urls()], "authorization");
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = json!(2);
    let head = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let body = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims});
    let text = [head, body].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(text.as_bytes()).unwrap()))
}

#[test]
fn a_creds_file_signs_a_node_in() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let [system, account] = [(); 2].map(|()| KeyPair::new_account());
    let limits = json!({"subs": -1, "conn": -1, "data": -1, "payload": -1, "disk_storage": -1, "streams": -1, "consumer": -1});
    let accounts = [(&system, json!({})), (&account, limits)].map(|(key, limits)| {
        format!(
            "{}: '{}'",
            key.public_key(),
            jwt(&operator, key, json!({"type": "account", "limits": limits}))
        )
    });
    let nats = Nats::start_with(
        1,
        &format!(
            "operator: '{}'\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {} }}",
            jwt(&operator, &operator, json!({"type": "operator"})),
            system.public_key(),
            accounts.join(", "),
        ),
    );
    let token =
        jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    let parts = [("NATS USER JWT", token), ("USER NKEY SEED", user.seed().unwrap())];
    let creds = parts
        .map(|(kind, text)| format!("-----BEGIN {kind}-----\n{text}\n------END {kind}------\n"));
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("user.creds"), creds.join("\n")).unwrap();
    assert_joins(
        folder.path(),
        &format!("servers = ['{}']\ncredentials_file = 'user.creds'", nats.urls()),
        &[],
    );
    assert_refused(folder.path(), &["--cluster", &nats.urls()], "authorization");
}

#[test]
fn both_sides_of_tls_check_the_others_certificate() {
    let folder = tempdir().unwrap();
    let (folder, place) = (folder.path(), folder.path().display());
    if !["server", "client"].iter().all(|name| certify(folder, name)) {
        return skip("there is no openssl");
    }
    let nats = Nats::start_with(
        1,
        &format!(
            "tls {{ cert_file: '{place}/server.crt', key_file: '{place}/server.key', ca_file: '{place}/client.crt', verify: true, timeout: 30 }}"
        ),
    );
    let url = nats.urls().replace("nats:", "tls:");
    let table = format!(
        "servers = ['{url}']\nca_file = 'server.crt'\ncertificate_file = 'client.crt'\nkey_file = 'client.key'"
    );
    assert_joins(folder, &table, &[]);
    assert_refused(folder, &["--config=wavegate.toml", "--nats-ca-file=client.crt"], "certificate");
    assert_refused(folder, &["--cluster", &url, "--nats-ca-file=server.crt"], "Certificate");
}

#[test]
fn the_operators_token_is_the_clusters_and_a_given_one_replaces_it() {
    let nats = Nats::start(1);
    let [a, b] = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| nats.node(setup(&[])))).map(|node| node.join().unwrap())
    });
    assert_eq!(a.admin().token(), b.admin().token());
    let mut given = setup(&[]);
    given.env.push(("WAVEGATE_ADMIN_TOKEN", SECRET.into()));
    drop(nats.node(given));
    for node in [&a, &nats.node(setup(&[]))] {
        node.client(Some(SECRET)).get("/v1/admin/tenants").ok();
        eventually("the old one is refused", || node.as_(&b.admin()).get("/metrics").status == 401);
    }
    assert!(!nats.holds(SECRET.as_bytes()));
}
