//! HTTPS, with certificates that OpenSSL makes.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;
use wavegate_tests::{Server, Setup, eventually, skip, wavegate};

use crate::cli::{assert_fails, printed};
use crate::overload::{assert_closed, connect};

/// Writes NAME.crt and NAME.key.
pub fn certify(folder: &Path, name: &str) -> bool {
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2 \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
         -out {name}.crt -keyout {name}.key"
    );
    let made = Command::new("openssl").args(line.split(' ')).current_dir(folder).output();
    made.inspect(|made| assert!(made.status.success(), "{made:?}")).is_ok()
}

#[test]
fn it_serves_https_cuts_off_handshakes_and_renews_its_certificate() {
    let folder = tempdir().unwrap();
    if !["old", "new"].iter().all(|name| certify(folder.path(), name)) {
        return skip("there is no openssl");
    }
    let file = |name: &str| folder.path().join(name);
    let install = |from: &str, to: &str| _ = fs::copy(file(from), file(to)).unwrap();
    let toml =
        "[tls]\ncertificate = 'live.crt'\nkey = 'live.key'\n[limits]\nclient_timeout_ms = 2000";
    fs::write(file("wavegate.toml"), toml).unwrap();
    let config = format!("--config={}", file("wavegate.toml").display());
    let serve = || {
        let mut command = wavegate();
        command.args(["serve", "--listen=127.0.0.1:0", &config, "--data"]).arg(file("data"));
        command
    };
    assert_fails(&mut serve(), "live.crt");
    install("old.crt", "live.crt");
    install("new.key", "live.key");
    assert_fails(&mut serve(), "is not a key for");
    install("old.key", "live.key");

    let server = Server::start(Setup { args: vec![config], ..Setup::without_drivers() });
    assert!(server.url().starts_with("https://"));
    let devices = |authority: &str| {
        let mut command = wavegate();
        command.args(["devices", "--url", server.url(), "--token", server.admin().token()]);
        command.env("WAVEGATE_CA", file(authority)).env("NO_PROXY", "127.0.0.1");
        command
    };
    let stalled = [&b""[..], b"\x16\x03\x01", b"GET /healthz HTTP/1.1\r\n\r\n"]
        .map(|it| connect(&server, it));
    assert!(printed(&mut devices("old.crt")).contains("cpu:0"));
    assert_fails(&mut devices("new.crt"), "certificate");
    stalled.into_iter().for_each(assert_closed);

    install("new.crt", "live.crt");
    server.process().hang_up();
    eventually("the half-done renewal is refused", || {
        server.log().contains("old certificate stays")
    });
    printed(&mut devices("old.crt"));
    install("new.key", "live.key");
    server.process().hang_up();
    eventually("the new one is served", || devices("new.crt").output().unwrap().status.success());
}
