//! Puts a changed policy in force, or says why not and keeps the old one.

use std::sync::Arc;

use serde_json::json;
use tokio::runtime::Handle;
use tokio::signal::unix::Signal;
use tokio::task::JoinError;

use super::snapshot::Parts;
use super::watch::Watch;
use super::{Files, Gateway, Loaded};
use crate::events::{EventKind, timestamp};
use crate::memory;
use crate::policy::{Invalid, Policy, Source};

struct Reloader {
    gateway: Arc<Gateway>,
    /// False for a policy that came through a pipe, which can be read only once.
    rereadable: bool,
    /// The policy that the process started with, less its routes.
    first: Policy,
    /// The policy in force.
    current: Loaded,
}

impl Gateway {
    /// Reloads whenever the policy or a file that it names changes, and on each `hangup`.
    pub async fn keep_loaded(self: Arc<Self>, loaded: Loaded, mut hangup: Signal) {
        let mut seen = loaded.files.clone();
        let rereadable = !loaded.source.is_piped();
        if rereadable {
            seen.note(&loaded.source);
        }
        let mut first = Policy::clone(&loaded.policy);
        first.routes.clear();
        first.responders.clear();
        let mut reloader = Reloader {
            gateway: self,
            rereadable,
            first,
            current: loaded,
        };
        let mut watch = Watch::new();
        loop {
            watch.next_change(&seen, &mut hangup).await;
            // A large policy takes a while, and this runtime also accepts connections.
            let reloading = tokio::task::spawn_blocking(move || {
                (memory::handing_back(|| reloader.reload()), reloader)
            });
            (seen, reloader) = match reloading.await.map_err(JoinError::try_into_panic) {
                Ok(done) => done,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_cancelled)) => return,
            };
        }
    }
}

impl Reloader {
    /// Returns the files that it looked at, so that the next change to any of them is noticed.
    fn reload(&mut self) -> Files {
        let mut files = Files::default();
        let result = self
            .read(&mut files)
            .and_then(|source| self.install(source, &mut files));
        if result.is_err() && self.current.files != self.current.files.reread() {
            // A mistake in the policy must not keep a renewed certificate out.
            let _ = self.install(self.current.source.clone(), &mut files);
        }
        for path in self.current.files.paths() {
            let _ = files.read(path);
        }
        self.report(result);
        files
    }

    fn read(&self, files: &mut Files) -> Result<Source, Invalid> {
        let current = &self.current.source;
        if !self.rereadable {
            return Ok(current.clone());
        }
        let _ = files.read(&current.path);
        Source::read(&current.path).inspect(|source| files.note(source))
    }

    fn install(&mut self, source: Source, seen: &mut Files) -> Result<(), Invalid> {
        let gateway = &self.gateway;
        let policy = memory::handing_back(|| source.policy())?;
        if let Some(problem) = gateway.state.queue().objection(&policy) {
            return Err(source.invalid(problem));
        }
        let loaded = Loaded::noting(source, policy, seen)?;
        loaded.reject_expired(Some(&self.current))?;
        let parts = Parts {
            state: &gateway.state,
            telemetry: &gateway.telemetry,
            shedder: &gateway.shedder,
        };
        let previous = gateway.snapshot.load_full();
        let snapshot = Handle::current().block_on(parts.adopt(&loaded, Some(&previous)))?;
        gateway.snapshot.store(Arc::new(snapshot));
        gateway.apply_limits(&loaded.policy);
        for (listener, identity) in [
            (&gateway.certificate, &loaded.materials.certificate),
            (
                &gateway.admin_certificate,
                &loaded.materials.admin_certificate,
            ),
        ] {
            if let (Some(listener), Some(identity)) = (listener, identity) {
                listener.replace(identity.clone());
            }
        }
        self.current = loaded;
        Ok(())
    }

    fn report(&self, result: Result<(), Invalid>) {
        let mut status = self.gateway.reloads.lock();
        status.error = result.err().map(|error| error.to_string());
        status.needs_restart = needs_restart(&self.first, &self.current.policy);
        let message = if let Some(error) = status.error.clone() {
            status.failed_reloads += 1;
            format!("the policy was rejected and the old one stays in force: {error}")
        } else {
            status.reloads += 1;
            status.loaded = timestamp();
            match status.needs_restart.join(", ") {
                keys if keys.is_empty() => "the policy was reloaded".to_owned(),
                keys => format!("the policy was reloaded, but a restart is needed for: {keys}"),
            }
        };
        let figures = json!({
            "ok": status.error.is_none(),
            "error": status.error,
            "needs_restart": status.needs_restart,
        });
        let subject = status.path.clone();
        drop(status);
        self.gateway
            .state
            .events()
            .emit(EventKind::Reload, &subject, message, figures);
    }
}

fn needs_restart(first: &Policy, now: &Policy) -> Vec<String> {
    let changed = [
        ("listen", first.listen != now.listen),
        ("tls", first.tls.is_some() != now.tls.is_some()),
        ("redirect_http", first.redirect_http != now.redirect_http),
        ("admin.listen", first.admin.listen != now.admin.listen),
        (
            "admin.tls",
            first.admin.tls.is_some() != now.admin.tls.is_some(),
        ),
        ("state_dir", first.state_dir != now.state_dir),
        ("workers", first.workers != now.workers),
        ("cluster", first.cluster != now.cluster),
    ];
    changed
        .into_iter()
        .filter(|(_, changed)| *changed)
        .map(|(key, _)| key.to_owned())
        .collect()
}
