//! The `withstand` binary.

mod check;
mod proxy;
mod run;
mod simulate;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use withstand::Settings;

/// Retries commands, proxies HTTP under a policy, and checks and simulates policies.
#[derive(Parser)]
#[command(name = "withstand", version, after_help = EXAMPLES, defer = true)]
enum Cli {
    /// Run a command again until it succeeds
    #[command(after_help = run::AFTER_HELP)]
    Run(Box<run::Options>),
    /// Forward HTTP and gRPC to one or more upstreams, with retries, breakers and failover
    #[command(after_help = proxy::AFTER_HELP)]
    Proxy(Box<proxy::Options>),
    /// See how policies behave in modelled failures
    #[command(after_help = simulate::AFTER_HELP)]
    Simulate(Box<simulate::Options>),
    /// Check a policy file, and print each policy in plain words
    #[command(after_help = "Exits with 0 if the file is good, and 2 if it is not.")]
    Check {
        /// The TOML file
        file: PathBuf,
    },
    /// Print the JSON Schema of policy files, for editors
    Schema,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(withstand completions bash)")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

const EXAMPLES: &str = "\
Examples:
  withstand run -- curl -fsS https://example.com/data.json > data.json
  withstand proxy --listen 127.0.0.1:8080 --upstream https://api.example.com
  withstand simulate --scenario stall
  withstand check withstand.toml";

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(Cli::Run(options)) => run::main(&options),
        Ok(Cli::Proxy(options)) => {
            proxy::main(&options).map_or_else(|error| fail(error, 2), |()| ExitCode::SUCCESS)
        }
        Ok(Cli::Simulate(options)) => {
            simulate::main(&options).unwrap_or_else(|error| fail(error, 2))
        }
        Ok(Cli::Check { file }) => match check::explain(&file) {
            Ok(words) => print(words.as_bytes()),
            Err(error) => fail(error, 2),
        },
        Ok(Cli::Schema) => print(Settings::json_schema().as_bytes()),
        Ok(Cli::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "withstand", &mut script);
            print(&script)
        }
        // Under `run`, a small status would look like the command's own.
        Err(usage)
            if usage.use_stderr() && std::env::args_os().nth(1).is_some_and(|it| it == "run") =>
        {
            let _ = usage.print();
            ExitCode::from(run::OWN_FAILURE)
        }
        Err(usage) => usage.exit(),
    }
}

fn print(text: &[u8]) -> ExitCode {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => fail(error, 2),
        _ => ExitCode::SUCCESS,
    }
}

fn fail(message: impl std::fmt::Display, status: u8) -> ExitCode {
    say(message);
    ExitCode::from(status)
}

/// Writes one line to standard error. If that is closed, there is nobody to tell.
fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("withstand: {message}\n").as_bytes());
}
