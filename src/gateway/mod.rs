//! One running gateway: its policy and the live state that goes with it.

mod assessor;
mod certificates;
mod gauges;
mod history;
mod materials;
mod reload;
mod snapshot;
mod status;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::assessor::Assessor;
pub use self::certificates::CertificateStatus;
use self::history::Timeline;
pub use self::history::{Chart, Report, RouteCounts};
use self::materials::{Files, Materials};
pub use self::snapshot::{FallbackStep, Responder, Route, Snapshot, Target};
pub use self::status::*;
use crate::budget::Budget;
use crate::events::timestamp;
use crate::guards::priority::Signer;
use crate::guards::proxies::Sightings;
use crate::guards::shedder::Shedder;
use crate::policy::{Invalid, Policy, Source};
use crate::routing;
use crate::sockets::Sockets;
use crate::state::State;
use crate::telemetry::Telemetry;
use crate::tls::Certificate;
use crate::{memory, vitals};

/// How long a new policy waits for its names to resolve before it takes traffic anyway.
const RESOLVE_WAIT: Duration = Duration::from_secs(2);
/// How long a stopping gateway waits for its last figures to be saved.
const SAVE_WAIT: Duration = Duration::from_secs(2);

/// What the workers and the admin port share.
pub struct Gateway {
    /// Switches, events and deferred requests.
    pub state: Arc<State>,
    /// Metrics, traces and request logs.
    pub telemetry: Arc<Telemetry>,
    /// The overload controller.
    pub shedder: Arc<Shedder>,
    /// Signs the entries by which priority follows a request.
    pub signer: Signer,
    /// The forwarding headers that were not believed.
    pub sightings: Mutex<Sightings>,
    /// Who holds the descriptors.
    pub sockets: Arc<Sockets>,
    /// Copies of request bodies, for each class.
    pub kept_bodies: [Arc<Budget>; 2],
    /// The policy in force.
    pub snapshot: ArcSwap<Snapshot>,
    /// The certificates for clients.
    pub certificate: Option<Arc<Certificate>>,
    /// The certificate of the admin port.
    pub admin_certificate: Option<Arc<Certificate>>,
    /// How many threads serve clients.
    pub workers: usize,
    started: Timestamp,
    ready: AtomicBool,
    reloads: Mutex<PolicyStatus>,
    assessor: Assessor,
    timeline: Mutex<Timeline>,
    /// Rung when a second has been added to the timeline.
    recorded: Notify,
    /// The task that saves the history, and what stops it.
    saving: Mutex<Option<(JoinHandle<()>, CancellationToken)>>,
    gathered: Gathered,
}

/// A policy with everything that it names on disk.
pub struct Loaded {
    /// Its text.
    pub source: Source,
    /// The policy.
    pub policy: Arc<Policy>,
    materials: Materials,
    files: Files,
}

impl Loaded {
    /// Makes sure that `policy` is fit to serve, and reads what it names on disk.
    pub fn new(source: Source, policy: Policy) -> Result<Self, Invalid> {
        Self::noting(source, policy, &mut Files::default())
    }

    /// The files that it looks at go into `seen`, even if it fails.
    fn noting(source: Source, mut policy: Policy, seen: &mut Files) -> Result<Self, Invalid> {
        memory::fit(&mut policy.limits, memory::cgroup_limit());
        source.reject(&[policy.placeholders(), routing::unmet_expectations(&policy)].concat())?;
        let mut files = Files::default();
        let materials = Materials::read(&policy, &mut files);
        seen.extend(&files);
        Ok(Self {
            materials: materials.map_err(|problem| source.invalid(problem))?,
            source,
            policy: Arc::new(policy),
            files,
        })
    }

    /// Fails if a certificate has expired, unless the one that it would replace has too.
    pub fn reject_expired(&self, in_force: Option<&Self>) -> Result<(), Invalid> {
        let old = in_force.map_or(&[][..], |it| &it.materials.presented);
        let now = timestamp();
        (self.source).reject(&certificates::expired(&self.materials.presented, old, now))
    }

    /// What is valid but likely to cause an outage, a line each.
    pub fn warnings(&self) -> Vec<String> {
        let now = timestamp();
        let presented = self.materials.presented.iter();
        let expiring: Vec<_> = presented.filter_map(|it| it.problem(now)).collect();
        [
            self.source.warnings(&self.policy),
            self.source.placed(&expiring),
        ]
        .concat()
    }
}

impl Gateway {
    /// Opens the state folder and starts the background work, on the current runtime.
    pub async fn start(loaded: &Loaded) -> anyhow::Result<Arc<Self>> {
        let Loaded {
            source,
            policy,
            materials,
            ..
        } = loaded;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let workers = policy
            .workers
            .map_or_else(cores, |workers| workers.get().into());
        let sockets = Sockets::new(workers).context("cannot raise the limit on open files")?;
        let signer = Signer::from_environment()?;
        let state = State::open(policy).await?;
        let telemetry = Telemetry::start()?;
        let shedder = Shedder::new(state.events().clone());
        let parts = snapshot::Parts {
            state: &state,
            telemetry: &telemetry,
            shedder: &shedder,
        };
        let snapshot = parts.adopt(loaded, None).await?;
        let started = timestamp();
        let gateway = Arc::new(Self {
            state,
            telemetry,
            shedder,
            signer,
            sightings: Mutex::default(),
            sockets: Arc::new(sockets),
            kept_bodies: Default::default(),
            snapshot: ArcSwap::from_pointee(snapshot),
            certificate: materials.certificate.clone().map(Certificate::new),
            admin_certificate: materials.admin_certificate.clone().map(Certificate::new),
            workers,
            started,
            ready: AtomicBool::new(true),
            reloads: Mutex::new(PolicyStatus {
                path: source.path.display().to_string(),
                loaded: started,
                ..PolicyStatus::default()
            }),
            assessor: Assessor::default(),
            timeline: Mutex::default(),
            recorded: Notify::new(),
            saving: Mutex::default(),
            gathered: Gathered::default(),
        });
        for learned in gateway
            .state
            .archive()
            .learned()
            .await
            .filter_map(|it| it.unpack())
        {
            gateway.assessor.adopt(learned);
        }
        gateway.apply_limits(policy);
        gauges::register(&gateway);
        gateway.spawn_tasks();
        Ok(gateway)
    }

    fn spawn_tasks(self: &Arc<Self>) {
        tokio::spawn(vitals::keep("the controller", self.shedder.clone().run()));
        tokio::spawn(vitals::keep("the verdict", self.clone().keep_record()));
        tokio::spawn(vitals::guard(
            "answering other replicas",
            answer_replicas(self.clone()),
        ));
        let stop = CancellationToken::new();
        let saving = vitals::guard("saving the history", self.clone().keep_saving(stop.clone()));
        *self.saving.lock() = Some((tokio::spawn(saving), stop));
    }

    /// Saves what should outlive the process, and leaves the cluster.
    pub async fn close(&self) {
        let saving = self.saving.lock().take();
        if let Some((task, stop)) = saving {
            stop.cancel();
            let _ = tokio::time::timeout(SAVE_WAIT, task).await;
        }
        self.state.close().await;
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.snapshot.load().policy.clone()
    }

    /// Whether it wants traffic: false once shutdown has begun.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    /// Fails readiness, and asks clients to reconnect elsewhere.
    pub fn begin_shutdown(&self) {
        self.ready.store(false, Relaxed);
    }

    fn apply_limits(&self, policy: &Policy) {
        self.sockets.configure(&policy.limits);
        for budget in &self.kept_bodies {
            budget.set_limit(policy.limits.kept_bodies.bytes());
        }
    }
}

impl snapshot::Parts<'_> {
    /// Tells every part of a policy and joins it to them. After an error nothing has changed.
    async fn adopt(
        self,
        loaded: &Loaded,
        previous: Option<&Snapshot>,
    ) -> Result<Snapshot, Invalid> {
        let Loaded {
            source,
            policy,
            materials,
            ..
        } = loaded;
        self.telemetry
            .configure(policy)
            .map_err(|problem| source.invalid(problem))?;
        self.state.configure(policy);
        self.shedder.configure(policy);
        for warning in loaded.warnings() {
            tracing::warn!("{warning}");
        }
        let snapshot = snapshot::build(self, policy.clone(), materials, previous);
        let resolved = async {
            while !snapshot
                .upstreams
                .values()
                .all(|backend| backend.upstream.is_resolved())
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(RESOLVE_WAIT, resolved).await;
        for backend in snapshot.upstreams.values() {
            backend.upstream.take_over();
        }
        Ok(snapshot)
    }
}
