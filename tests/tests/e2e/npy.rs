//! NumPy's file format, up and down. The files here are written and read by hand.

use serde_json::json;
use wavegate_tests::{Client, Reply, Server};

use crate::descriptor::tensor;
use crate::tensors::Sample;

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";

/// A file of format 1.0. `shape` is a Python tuple.
pub fn file(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_header(
        &format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}"),
        data,
    )
}

fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{header:<117}\n");
    [MAGIC, &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
}

/// NumPy has no `bf16`.
fn descr(dtype: &str) -> Option<String> {
    match dtype {
        "bf16" => None,
        "bool" => Some("|b1".into()),
        "i8" | "u8" => Some(format!("|{}1", &dtype[..1])),
        _ => Some(format!("<{}{}", &dtype[..1], dtype[1..].parse::<u32>().unwrap() / 8)),
    }
}

fn upload(client: &Client, file: &[u8]) -> Reply {
    client.request("PUT", "/v1/tensors/t").body("application/x-npy", file)
}

/// The header without its spaces, and the data.
fn download(client: &Client) -> (String, Vec<u8>) {
    let request = client.request("GET", "/v1/tensors/t").header("accept", "application/x-npy");
    let reply = request.send().expect(200);
    assert_eq!(reply.header("content-type"), "application/x-npy");
    let rest = reply.body.strip_prefix(MAGIC).unwrap();
    let (header, data) = rest[2..].split_at(u16::from_le_bytes([rest[0], rest[1]]).into());
    (str::from_utf8(header).unwrap().replace(' ', ""), data.to_vec())
}

#[test]
fn every_dtype_crosses_between_npy_and_json() {
    let tenant = Server::shared().tenant();
    for sample in Sample::of_each_dtype(3, 60) {
        let Some(descr) = descr(sample.dtype) else { continue };
        upload(&tenant, &file(&descr, "(3, 20)", &sample.bytes)).ok();
        let read = tenant.get("/v1/tensors/t").expect(200).json();
        assert_eq!(read["shape"], json!([3, 20]));
        sample.assert_is(&read);

        tenant.put("/v1/tensors/t", &tensor(sample.dtype, &[60], json!(sample.data))).ok();
        let (header, data) = download(&tenant);
        // A single byte has no order, so either mark is right for it.
        let names_dtype = header.replace('|', "<").contains(&descr.replace('|', "<"));
        assert!(names_dtype && header.contains("(60,)"), "{header}");
        assert_eq!(data, sample.bytes);
    }
}

#[test]
fn scalars_empty_and_large_tensors_come_back_as_they_went() {
    let tenant = Server::shared().tenant();
    for (shape, bytes) in [("()", 1), ("(0,)", 0), ("(9000001,)", 9_000_001)] {
        let mut data = vec![0; bytes];
        fastrand::Rng::with_seed(4).fill(&mut data);
        upload(&tenant, &file("|u1", shape, &data)).ok();
        let (header, read) = download(&tenant);
        assert!(header.contains(shape) && read == data, "{header}");
    }
}

#[test]
fn either_byte_order_and_either_axis_order_is_converted() {
    let tenant = Server::shared().tenant();
    // More than is converted at a time.
    let (planes, rows, columns) = (3, 401, 223);
    let count = planes * rows * columns;
    let by_columns = |at: u32| {
        let (plane, row, column) = (at % planes, at / planes % rows, at / planes / rows);
        (plane * rows + row) * columns + column
    };
    let expected = Vec::from_iter((0..count).flat_map(u32::to_le_bytes));
    for (descr, order) in [(">u4", "False"), ("<u4", "True"), (">u4", "True")] {
        let values = (0..count).map(|at| if order == "True" { by_columns(at) } else { at });
        let bytes = if descr == ">u4" { u32::to_be_bytes } else { u32::to_le_bytes };
        let data = Vec::from_iter(values.flat_map(bytes));
        let header = format!(
            "{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({planes}, {rows}, {columns})}}"
        );
        upload(&tenant, &with_header(&header, &data)).ok();
        assert!(download(&tenant).1 == expected, "{header}");
        let cut_short = upload(&tenant, &with_header(&header, &data[1..]));
        cut_short.refused(422, "data-length").naming(&format!("has {}", data.len() - 1));
    }
}

#[test]
fn only_a_file_in_fortran_order_needs_the_gateways_memory() {
    let tenant = Server::shared().tenant_with(json!({"host_memory_bytes": 100_000}));
    let data = vec![0; 400 * 400];
    upload(&tenant, &file("|u1", "(400, 400)", &data)).ok();
    let by_columns = "{'descr': '|u1', 'fortran_order': True, 'shape': (400, 400)}";
    upload(&tenant, &with_header(by_columns, &data)).naming("Fortran order needs 160000 bytes");
}

#[test]
fn a_damaged_file_is_refused_and_stores_nothing() {
    let tenant = Server::shared().tenant();
    let sound = file("<f4", "(2,)", &[0; 8]);
    let mut damaged = vec![
        file("<f4", "(2,)", &[0; 9]),
        file("|b1", "(2,)", &[1, 2]),
        file("|O", "(1,)", &[0; 8]),
        file("<c8", "(1,)", &[0; 8]),
        file("<f4", "(-1,)", &[]),
        file("<f4", "(4294967296, 4294967296)", &[]),
        file("<f4", &format!("{}{}", "(".repeat(1500), ")".repeat(1500)), &[]),
    ];
    damaged.extend((0..sound.len()).step_by(7).map(|length| sound[..length].to_vec()));
    for file in damaged {
        let reply = upload(&tenant, &file);
        assert!(matches!(reply.status, 400 | 422), "{} got {reply}", file.escape_ascii());
    }
    tenant.get("/v1/tensors/t").refused(404, "not-found");
}
