//! The one binary: the commands that users run, and the roles that the gateway starts it in.
#![deny(unsafe_code)]

mod allocator;
mod backup;
mod client;
mod cluster;
mod devices;
mod events;
mod guests;
mod job_file;
mod jobs;
mod logs;
mod model;
mod output;
mod place;
mod progress;
mod roles;
mod run;
mod schema;
mod serve;
mod settings;
mod tenants;
mod things;
mod tokens;
mod whole_file;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::output::Output;
use self::place::Place;
use self::things::Kind;

/// GPU compute as a service that strangers can safely share.
#[derive(Parser)]
#[command(name = "wavegate", version)]
struct CommandLine {
    #[command(flatten)]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run one job and print its result.
    Run(run::Arguments),
    /// Serve jobs over HTTP.
    Serve(serve::Arguments),
    /// List the devices, and say why a provider is unavailable.
    Devices(Place),
    /// Start a guest's project, with a job that runs it.
    New(guests::New),
    /// Build a guest's project into DIR/guest.wasm.
    Build(guests::Build),
    /// Put, append to, get, list and delete stored tensors.
    Tensors(things::TensorArguments),
    /// Put, get, list and delete stored waves.
    Waves(things::Arguments),
    /// Put, get, list and delete stored modules.
    Modules(things::Arguments),
    /// Submit, list, follow and cancel async jobs.
    Jobs(jobs::Arguments),
    /// Manage tenants, with the operator's token, which can be in WAVEGATE_ADMIN_TOKEN.
    Tenants(tenants::Arguments),
    /// Issue, list and revoke tenants' tokens, as the operator.
    Tokens(tokens::Arguments),
    /// Show a tenant's use and quota.
    Usage(Place),
    /// Write a data folder or a cluster to an archive, whether or not it is in use.
    Backup(backup::Source),
    /// Make a data folder from a backup.
    Restore(backup::Arguments),
    /// Move a data folder's tenants, and all that they have, into an empty cluster.
    Migrate(cluster::Migration),
    /// Print the schema of a job file, or of the HTTP API.
    Schema { subject: schema::Subject },
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Role(roles::Role),
}

fn main() -> ExitCode {
    let CommandLine { output, command } = CommandLine::parse();
    match &command {
        Command::Role(role) if role.is_tenants() => {}
        _ => logs::start(matches!(command, Command::Serve(_) | Command::Role(_))),
    }
    let outcome = match command {
        Command::Run(arguments) => run::run(arguments, output),
        Command::Serve(arguments) => serve::serve(arguments),
        Command::Devices(place) => devices::list(&place, output),
        Command::New(arguments) => guests::new(arguments, output),
        Command::Build(arguments) => guests::build(arguments, output),
        Command::Tensors(arguments) => things::manage_tensors(arguments, output),
        Command::Waves(arguments) => things::manage(Kind::Waves, arguments, output),
        Command::Modules(arguments) => things::manage(Kind::Modules, arguments, output),
        Command::Jobs(arguments) => jobs::manage(arguments, output),
        Command::Tenants(arguments) => tenants::manage(arguments, output),
        Command::Tokens(arguments) => tokens::manage(arguments, output),
        Command::Usage(place) => tenants::usage(place, output),
        Command::Backup(arguments) => backup::back_up(arguments, output),
        Command::Restore(arguments) => backup::restore(arguments, output),
        Command::Migrate(arguments) => cluster::migrate(arguments, output),
        Command::Schema { subject } => schema::print(subject),
        Command::Completions { shell } => print_completions(shell),
        Command::Role(role) => role.play(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output.fail(&error);
    ExitCode::FAILURE
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator would offer the hidden roles too, and panic at a closed pipe.
    let all = CommandLine::command();
    let offered = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let command = clap::Command::new("wavegate").version(env!("CARGO_PKG_VERSION"));
    let mut command = command.args(all.get_arguments()).subcommands(offered);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "wavegate", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
