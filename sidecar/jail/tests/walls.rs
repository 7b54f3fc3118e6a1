//! Tries each wall from inside, on files and sockets that this test has made. A jail is entered with
//! one thread, so there is no harness: the executable starts itself again for each case.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rustix::fs::{Mode, OFlags};
use rustix::process::{getppid, setsid, test_kill_process};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use wavegate_jail::{Jail, Strict};

const CASE: &str = "--case";
const STRICT: Strict = Strict { memory_bytes: 1 << 30, home_bytes: 1 << 20 };

fn main() {
    let arguments: Vec<_> = env::args().collect();
    if let [_, flag, kind, lacking, folder, address] = &arguments[..]
        && flag == CASE
    {
        return inside(kind, lacking, Path::new(folder), address);
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["data/home", "data/own"] {
        fs::create_dir_all(folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("data/secret"), "secret").unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(folder.path().join("data/home/socket")).unwrap();
    for kind in ["bare", "shared", "strict"] {
        for lacking in ["nothing", "landlock", "namespaces", "landlock and namespaces"] {
            let mut command = Command::new(env::current_exe().unwrap());
            command
                .args([CASE, kind, lacking])
                .arg(folder.path())
                .arg(tcp.local_addr().unwrap().to_string());
            assert!(command.status().unwrap().success(), "a {kind} jail, lacking {lacking}");
        }
    }
    println!("test result: ok. Each jail holds, or says what it lacks.");
}

/// Makes the kernel seem to lack something.
fn take_away(lacking: &str) {
    let calls =
        [("landlock", libc::SYS_landlock_create_ruleset), ("namespaces", libc::SYS_unshare)];
    let calls = calls.into_iter().filter(|(name, _)| lacking.contains(name));
    let rules: BTreeMap<_, _> = calls.map(|(_, call)| (call, Vec::new())).collect();
    let (absent, arch) =
        (SeccompAction::Errno(libc::ENOSYS as u32), env::consts::ARCH.try_into().unwrap());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, absent, arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

fn inside(kind: &str, lacking: &str, folder: &Path, address: &str) {
    let data = folder.join("data");
    let (secret, home, own) = (data.join("secret"), data.join("home"), data.join("own"));
    let parent = getppid().unwrap();
    let parents_environment = format!("/proc/{parent}/environ");
    let spare = data.join("spare");
    fs::write(&spare, "").unwrap();
    let opens = |flags| rustix::fs::open(&spare, flags, Mode::empty()).is_ok();
    let attempts: [(&str, &dyn Fn() -> bool); 9] = [
        ("connect by TCP", &|| TcpStream::connect(address).is_ok()),
        ("open a UDP socket", &|| UdpSocket::bind("127.0.0.1:0").is_ok()),
        ("connect to a Unix socket", &|| UnixStream::connect(home.join("socket")).is_ok()),
        ("make a datagram socket", &|| UnixDatagram::unbound().is_ok()),
        ("signal its parent", &|| test_kill_process(parent).is_ok()),
        ("change a mode", &|| {
            fs::set_permissions(&secret, fs::Permissions::from_mode(0o600)).is_ok()
        }),
        ("empty a file that it opens to read", &|| opens(OFlags::RDONLY | OFlags::TRUNC)),
        ("open a file neither to read nor to write", &|| opens(OFlags::WRONLY | OFlags::RDWR)),
        ("read its parent's environment", &|| fs::read(&parents_environment).is_ok()),
    ];
    for (what, attempt) in attempts {
        assert!(attempt(), "it cannot {what} even outside");
    }

    take_away(lacking);
    let shared = Jail::with_drivers(&[&data], &home);
    let entered = match kind {
        "bare" => Jail::bare().enter(),
        "shared" => shared.enter(),
        _ => shared.strict(&own, STRICT).enter(),
    };
    let has_files = match entered {
        Ok(gaps) if gaps.is_empty() => false,
        Err(cause) => {
            assert!(
                kind == "strict" && lacking != "nothing" && cause.contains("no Landlock"),
                "{cause}"
            );
            return;
        }
        Ok(gaps) => {
            assert!(
                kind != "strict" && lacking != "nothing" && gaps[0].contains("no Landlock"),
                "{gaps:?}"
            );
            true
        }
    };
    assert!(has_files || lacking != "landlock and namespaces");
    assert!(setsid().is_err());
    for (what, attempt) in &attempts[..attempts.len() - usize::from(has_files)] {
        assert!(!attempt(), "it can {what}");
    }
    if !has_files {
        assert!(fs::read(&secret).is_err() && fs::write(data.join("new"), "").is_err());
        assert_eq!(fs::write(home.join("file"), "").is_ok(), kind == "shared");
        assert_eq!(fs::write(own.join("file"), "").is_ok(), kind == "strict");
        assert_eq!(fs::read("/etc/ld.so.cache").is_ok(), kind != "bare");
    }
    assert_eq!(Command::new("/bin/true").status().is_ok(), kind != "bare");
}
