//! The command line, one file a command.

mod check;
mod demo;
mod explain;
mod offline;
mod operate;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// An HTTP gateway that keeps core traffic alive when the cluster behind it is overloaded.
#[derive(Parser)]
#[command(name = "corelane", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway in front of a built-in shop, under built-in load
    #[command(after_help = demo::AFTER_HELP)]
    Demo,
    /// Serve a policy; reload when it changes or on SIGHUP; drain on SIGTERM
    Run(run::Run),
    /// Find mistakes and risky settings in a policy
    Check(check::Check),
    /// Show the route, class and effective settings for a request
    Explain(explain::Explain),
    #[command(flatten)]
    Operate(operate::OperateCommand),
    #[command(flatten)]
    Offline(offline::OfflineCommand),
    /// Print the JSON Schema of a policy, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    crate::tls::install_provider();
    match Cli::parse().command.run() {
        Ok(code) => code,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            for line in format!("{error:#}").lines() {
                eprintln!("error: {line}");
            }
            ExitCode::FAILURE
        }
    }
}

/// `corelane events | head` is not an error.
fn reader_left(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo => demo::run(),
            Self::Run(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Operate(command) => command.run(),
            Self::Offline(command) => command.run(),
            Self::Schema => {
                let schema = serde_json::to_string_pretty(&crate::policy::Policy::schema())?;
                writeln!(io::stdout(), "{schema}")?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "corelane", &mut script);
                io::stdout().write_all(&script)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
