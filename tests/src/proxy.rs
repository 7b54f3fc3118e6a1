//! A network link that a test can cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

/// Passes connections on to `target`, for as long as `is_cut` lasts. A cut link is silent, as a real
/// one is, and what was sent into it arrives late once it heals.
pub fn proxy(target: SocketAddr, is_cut: &Arc<AtomicBool>) -> SocketAddr {
    let (listener, is_cut) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::downgrade(is_cut));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for near in listener.incoming().flatten().take_while(|_| is_cut.strong_count() > 0) {
            let Ok(far) = TcpStream::connect(target) else { continue };
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (from, to, is_cut) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), is_cut.clone());
                thread::spawn(move || relay(from, to, &is_cut));
            }
        }
    });
    address
}

fn relay(mut from: TcpStream, mut to: TcpStream, is_cut: &Weak<AtomicBool>) {
    let mut buffer = vec![0; 1 << 16];
    _ = to.set_nodelay(true);
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        while is_cut.upgrade().is_some_and(|is_cut| is_cut.load(Relaxed)) {
            thread::sleep(Duration::from_millis(5));
        }
        if length == 0 || to.write_all(&buffer[..length]).is_err() {
            _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
