//! `corelane run`.

use std::path::PathBuf;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use crate::gateway::Loaded;
use crate::memory;
use crate::policy::Source;
use crate::process::Process;
use crate::{telemetry, vitals};

#[derive(clap::Args)]
pub(super) struct Run {
    /// The policy file
    policy: PathBuf,
}

impl Run {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let source = Source::read(&self.policy)?;
        let loaded = Loaded::new(source.clone(), memory::handing_back(|| source.policy())?)?;
        let _log = telemetry::start_logging(tracing::Level::INFO);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let served = runtime.block_on(serve(loaded));
        runtime.shutdown_background();
        served.map(|()| ExitCode::SUCCESS)
    }
}

async fn serve(loaded: Loaded) -> anyhow::Result<()> {
    let hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // By default a write beyond the file size limit kills the process; this makes it an error.
    let _too_large = signal(SignalKind::from_raw(SIGXFSZ))?;
    let process = Process::start(&loaded).await?;
    let reloading = process.gateway.clone().keep_loaded(loaded, hangup);
    tokio::spawn(vitals::keep("reloading", reloading));
    let ending = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        cause = vitals::death() => {
            tracing::error!("stopping, since {cause}");
            Err(cause)
        }
    };
    // Only Ctrl-C hurries the drain, since supervisors may repeat their SIGTERM.
    process.stop(async { _ = interrupt.recv().await }).await;
    ending
}

/// The same on Linux, macOS and the BSDs.
const SIGXFSZ: i32 = 25;
