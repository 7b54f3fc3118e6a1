//! What sidecars can see of the host, and of each other.

use std::collections::HashSet;
use std::fs;

use serde_json::json;
use tempfile::tempdir;
use wavegate_tests::{Server, Setup};

use super::{assert_doubles, granted, job, native_devices, sidecars};
use crate::descriptor::{ints, y};

#[test]
fn a_compiler_finds_no_file_but_the_drivers() {
    // The data folder lies inside one that drivers may read, and so does the control.
    let (open, closed) = (tempdir().unwrap(), tempdir().unwrap());
    let data = open.path().join("data");
    let (control, elsewhere) = (open.path().join("number"), closed.path().join("number"));
    fs::create_dir(&data).unwrap();
    for file in [&control, &elsewhere, &data.join("number")] {
        fs::write(file, "4242").unwrap();
    }
    let mut setup = Setup { data: Some(data.clone()), ..Setup::default() };
    setup.env.push(("WAVEGATE_JAIL_PATH", open.path().display().to_string()));
    let server = Server::start(setup);
    let tenant = granted(&server);
    for device in native_devices() {
        let including =
            |file: &_| job(device, &format!("y[ID] =\n#include {file:?}\n;"), json!({}));
        assert_eq!(y(&tenant, &including(&control)), ints(&[4242; 3]));
        for file in [&elsewhere, &data.join("number"), &data.join("admin.token")] {
            let reply =
                tenant.job(&including(file)).refused(422, "invalid-kernel").naming("line 3");
            assert!(!reply.to_string().contains(server.admin().token()));
        }
        let is_pocl = server.admin().get("/v1/devices").json().to_string().contains("pthread");
        if device.kind() != "opencl" || !is_pocl || !cfg!(target_arch = "x86_64") {
            continue;
        }
        // PoCL hands this to an assembler, which opens the file itself.
        let embedding = |file: &std::path::Path| {
            let text = format!("jmp 2f\n1: .incbin {file:?}\n2: lea 1b(%%rip), %0");
            let body =
                format!("char *it; __asm__ volatile({text:?} : \"=r\"(it)); y[ID] = it[ID] - '0';");
            job(device, &body, json!({}))
        };
        assert_eq!(y(&tenant, &embedding(&control)), ints(&[4, 2, 4]));
        // It leaves out a file that it cannot open, and goes on.
        assert_ne!(y(&tenant, &embedding(&data.join("number"))), ints(&[4, 2, 4]));
    }
}

#[test]
fn sidecars_have_no_secret_privilege_or_descriptor_of_the_gateways() {
    let wrapper = vec!["sh", "-c", "exec \"$@\" 9</etc/passwd", "sh"];
    let server = Server::start(Setup {
        env: vec![("CLOUD_KEY", "secret".into())],
        wrapper,
        ..Setup::default()
    });
    assert!(fs::exists(format!("/proc/{}/fd/9", server.id())).unwrap());
    let tenant = granted(&server);
    native_devices().for_each(|device| assert_doubles(&tenant, device));
    let (shared, own) = (sidecars(&server, "main"), sidecars(&server, "native"));
    assert_eq!(own.len(), native_devices().count());
    let read = |folder: &str, name| {
        String::from_utf8_lossy(&fs::read(format!("{folder}/{name}")).unwrap()).into_owned()
    };
    let opened = |folder: &str| -> Vec<_> {
        let entries = fs::read_dir(format!("{folder}/fd")).unwrap().flatten();
        entries.filter_map(|entry| fs::read_link(entry.path()).ok()).collect()
    };
    for folder in shared.iter().chain(&own) {
        assert!(!read(folder, "environ").contains("CLOUD_KEY"));
        assert!(
            ["Seccomp:\t2", "NoNewPrivs:\t1"]
                .iter()
                .all(|line| read(folder, "status").contains(line))
        );
        assert!(
            !opened(folder)
                .iter()
                .any(|path| path.ends_with("passwd") || path.starts_with(server.data()))
        );
    }

    let memories = |folder: &String| -> HashSet<String> {
        let maps = read(folder, "maps");
        let shared = maps.lines().filter(|line| line.contains("memfd:wavegate"));
        shared.map(|line| line.split_whitespace().nth(4).unwrap().to_owned()).collect()
    };
    let everyones: HashSet<_> = shared.iter().flat_map(memories).collect();
    for folder in &own {
        assert!(read(folder, "status").contains("CapPrm:\t0000000000000000"));
        assert!(!opened(folder).iter().any(|path| path.ends_with("log")));
        assert!(!memories(folder).is_empty() && memories(folder).is_disjoint(&everyones));
    }
    assert!(!server.log().contains("not fully jailed"), "{}", server.log());
}
