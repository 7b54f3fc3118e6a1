//! A real CUDA fault in the shared sidecar. No tenant can cause one, so the test does what only the
//! operator can: it damages a compiled kernel in the cache.

use std::fs;

use tempfile::tempdir;
use wavegate_tests::{devices, eventually, skip};

use crate::descriptor::{assert_unharmed, ints, unary, y};
use crate::shares::{spin, spun, under_load};
use crate::tiers::{server_with_cache, tenants_kernels};

/// Fills an ELF file's code with zeros, which are no instruction.
fn spoil(elf: &mut [u8]) {
    const EXECUTABLE: usize = 4;
    let number = |elf: &[u8], at: usize, bytes: usize| {
        elf[at..][..bytes].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
    };
    let (table, header_bytes) = (number(elf, 0x28, 8), number(elf, 0x3a, 2));
    for header in (0..number(elf, 0x3c, 2)).map(|section| table + section * header_bytes) {
        let [flags, start, bytes] = [8, 24, 32].map(|field| number(elf, header + field, 8));
        if flags & EXECUTABLE != 0 {
            elf[start..][..bytes].fill(0);
        }
    }
}

#[test]
fn a_sticky_fault_costs_the_neighbours_no_job_and_its_wave_is_quarantined() {
    let Some(device) = devices().iter().find(|device| device.kind() == "cuda") else {
        return skip("a sticky fault, which needs CUDA");
    };
    let cache = tempdir().unwrap();
    let mut server = server_with_cache(cache.path());
    let (faulty, clients) = (device.pin(&spin(2, 9)), [(); 2].map(|()| server.tenant()));
    assert_eq!(y(&clients[0], &faulty), spun(2));
    server.terminate();
    for path in tenants_kernels(cache.path()) {
        let mut cubin = fs::read(&path).unwrap().split_off(blake3::OUT_LEN);
        spoil(&mut cubin);
        fs::write(path, [blake3::hash(&cubin).as_bytes(), &cubin[..]].concat()).unwrap();
    }
    server.restart();

    let [tenant, neighbour] = clients.each_ref().map(|it| server.client(Some(it.token())));
    under_load(&[(&neighbour, &device.pin(&unary("Neg", ints(&[1]))))], 4, || {
        eventually("the neighbour runs", || neighbour.usage("jobs") > 10);
        tenant.job(&faulty).refused(503, "device-failed");
        tenant.job(&faulty).refused(422, "quarantined");
    });
    assert!(server.log().contains("CUDA_ERROR_ILLEGAL_INSTRUCTION"), "{}", server.log());
    assert!(server.log().contains("is being replaced"));
    assert_eq!(neighbour.usage("failed_jobs"), 0);
    [tenant, neighbour].iter().for_each(|client| assert_unharmed(client, device));
}
