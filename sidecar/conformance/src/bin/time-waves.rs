//! Times the benchmarks' waves on each route of each device, from `bind` to completion.

use std::time::{Duration, Instant};

use clap::Parser;
use wavegate_conformance::workloads::{declared, matmul, price, score, search, solve};
use wavegate_conformance::{Bound, Case, devices, name};
use wavegate_device::{Device, Route};
use wavegate_wave::Dtype::{F16, F32};
use wavegate_wave::{HostTensor, TensorType};

/// Each route is run this often, or until its time has passed.
const RUNS: usize = 2000;
/// A kernel's time is its least in so many runs.
const PROFILES: usize = 8;
/// The elements of each output that are held against the first route's.
const COMPARED_ELEMENTS: usize = 1 << 14;

/// Times waves on each route of each device. WAVEGATE_TEST_DEVICES=cuda,opencl chooses devices.
#[derive(Parser)]
struct Arguments {
    /// score:ROWS, search:QUERIES:ROWS, price:OPTIONS, solve:EXTENT, f16:M:N:K, f32:M:N:K, or a
    /// FILE.json with a wave whose inputs have fixed shapes.
    #[arg(default_values = [
        "score:1", "score:64", "search:1:1000000", "search:64:1000000", "price:67108864",
        "solve:1024", "f16:4096:4096:4096", "f32:4096:4096:4096",
    ])]
    waves: Vec<String>,
    /// Time only routes whose names have this in them.
    #[arg(long, default_value = "")]
    route: String,
    /// How long to run each route.
    #[arg(long, default_value_t = 150)]
    milliseconds: u64,
    /// Also print each kernel's time.
    #[arg(long)]
    kernels: bool,
}

fn main() -> Result<(), String> {
    let arguments = Arguments::parse();
    let started = Instant::now();
    let devices: Vec<_> = devices().collect();
    println!("devices opened in {:.2?}", started.elapsed());
    for wave in &arguments.waves {
        let case = match workload(wave) {
            Some(case) => case,
            None => from_file(wave).map_err(|error| format!("{wave}: {error}: see --help"))?,
        };
        let mut reference = None;
        for &device in &devices {
            println!("{wave} on {}", device.info().id);
            time_routes(&case, device, &arguments, &mut reference)?;
        }
    }
    Ok(())
}

fn from_file(path: &str) -> Result<Case, Box<dyn std::error::Error>> {
    Ok(declared(serde_json::from_slice(&std::fs::read(path)?)?)?)
}

fn workload(text: &str) -> Option<Case> {
    let (kind, sizes) = text.split_once(':')?;
    let sizes: Vec<usize> =
        sizes.split(':').map(|size| size.parse().ok()).collect::<Option<_>>()?;
    Some(match (kind, &sizes[..]) {
        ("score", &[rows]) => score(rows),
        ("search", &[queries, rows]) => search(queries, rows),
        ("price", &[options]) => price(options),
        ("solve", &[extent]) => solve(extent, 0.99),
        ("f16", &[m, n, k]) => matmul(F16, [m, n, k]),
        ("f32", &[m, n, k]) => matmul(F32, [m, n, k]),
        _ => return None,
    })
}

fn time_routes(
    case: &Case,
    device: &dyn Device,
    arguments: &Arguments,
    reference: &mut Option<Vec<HostTensor>>,
) -> Result<(), String> {
    // A request's own tensors cross the bus, and what would be stored or kept does not.
    let mut staging = case.staging(|ty| ty.elements() <= COMPARED_ELEMENTS);
    let is_request = case.wave["nodes"][0]["in"][0] == "x";
    staging
        .operands
        .iter_mut()
        .enumerate()
        .for_each(|(at, staged)| *staged = is_request && at == 0);
    let mut bound = Bound::new(device, case.program(), &staging, &case.operands);
    let routes = device.routes(case.program(), &staging).routes;
    for route in routes.iter().filter(|route| name(&***route).contains(&arguments.route)) {
        let outputs = time_route(device, &**route, &mut bound, arguments)?;
        if let Err(difference) =
            case.compare(reference.get_or_insert_with(|| outputs.clone()), &outputs)
        {
            println!("    DIFFERS from the first route: {difference}");
        }
    }
    Ok(())
}

/// Prints the medians, and gives the start of each output.
fn time_route(
    device: &dyn Device,
    route: &dyn Route,
    bound: &mut Bound,
    arguments: &Arguments,
) -> Result<Vec<HostTensor>, String> {
    let started = Instant::now();
    let mut frame =
        route.build().and_then(|()| route.frame(None)).map_err(|error| error.to_string())?;
    bound.run(&mut *frame, false);
    let (first, started) = (started.elapsed(), Instant::now());
    let mut runs = Vec::new();
    while runs.len() < RUNS
        && (runs.is_empty() || started.elapsed() < Duration::from_millis(arguments.milliseconds))
    {
        let run = Instant::now();
        bound.renew_outputs(device);
        let allocated = run.elapsed();
        bound.start(&mut *frame, false);
        let submitted = run.elapsed();
        let busy = Duration::from_nanos(bound.finish(&mut *frame).device_time.ns);
        runs.push([run.elapsed(), busy, allocated, submitted - allocated, route.estimate(), first]);
    }
    print!("  {:34}", name(route));
    for (column, title) in
        ["", "device", "allocate", "submit", "estimate", "first"].iter().enumerate()
    {
        print!(" {title} {:>8.1?}", median(runs.iter().map(|run| run[column]).collect()));
    }
    println!();
    if arguments.kernels {
        let profiles = [(); PROFILES].map(|()| bound.run(&mut *frame, true).kernels);
        for (at, kernel) in profiles[0].iter().enumerate() {
            let times = profiles.iter().filter_map(|kernels| kernels.get(at));
            let least = times.map(|time| time.device_ns.ns).min().unwrap_or_default();
            println!("      {:32} {:>9.1?}", kernel.kernel, Duration::from_nanos(least));
        }
    }
    Ok(bound.outputs(&*frame).iter().map(start).collect())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn start(tensor: &HostTensor) -> HostTensor {
    let elements = tensor.ty().elements().min(COMPARED_ELEMENTS);
    let ty = TensorType::new(tensor.ty().dtype(), &[elements]).expect("it is small");
    HostTensor::from_scalars(ty, tensor.scalars().take(elements)).expect("it has as many elements")
}
