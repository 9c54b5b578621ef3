//! `corelane demo`.

use std::process::ExitCode;

use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};

use crate::{demo, telemetry};

pub(super) const AFTER_HELP: &str = "It runs until Ctrl-C, on ports 8080 and 9901. For others, set \
    CORELANE__LISTEN and CORELANE__ADMIN__LISTEN, for example to 127.0.0.1:0. The OTEL_* variables \
    apply. With several demos running, give other commands the --state-dir of the one you mean.";

pub(super) fn run() -> anyhow::Result<ExitCode> {
    // Shedding and open breakers are warnings, and here they are the show itself.
    let _log = telemetry::start_logging(tracing::Level::ERROR);
    let control = Builder::new_current_thread().enable_all().build()?;
    let town = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("demo-town")
        .enable_all()
        .build()?;
    let played = control.block_on(play(town.handle()));
    town.shutdown_background();
    control.shutdown_background();
    played.map(|()| ExitCode::SUCCESS)
}

async fn play(town: &Handle) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    };
    demo::play(town, stop).await
}
