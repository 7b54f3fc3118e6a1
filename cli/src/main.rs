//! The one binary: the commands that users run, and the roles that the gateway starts it in.
#![forbid(unsafe_code)]

mod client;
mod devices;
mod job_file;
mod roles;
mod run;
mod serve;
mod settings;

use std::process::ExitCode;

use clap::Parser;

/// GPU compute as a service that strangers can safely share.
#[derive(Parser)]
#[command(name = "wavegate", version)]
enum Command {
    /// Run one job and print its result.
    Run(run::Arguments),
    /// Serve jobs over HTTP.
    Serve(serve::Arguments),
    /// List this machine's devices, and say why a provider is unavailable.
    Devices(devices::Arguments),
    #[command(flatten)]
    Role(roles::Role),
}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::run(arguments),
        Command::Serve(arguments) => serve::serve(arguments),
        Command::Devices(arguments) => devices::list(arguments),
        Command::Role(role) => role.play(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
