//! The process, its policy file, switches, Redis and the deferred queue.

use super::{GaugeSpec, Gauges, is_small};
use crate::gateway::{CertificateStatus, Status};
use crate::state::{Backlog, Presence, SwitchStatus};
use crate::telemetry::Instrument::{Counter, Gauge};

const PROCESS: [GaugeSpec<Status>; 6] = [
    (
        "corelane.start_time",
        "s",
        "When the process started, in Unix time.",
        |s| Some(s.started.as_second() as f64),
    ),
    ("corelane.ready", "", "1 until shutdown begins.", |s| {
        Some(s.ready.into())
    }),
    (
        "corelane.connections",
        "",
        "Open client connections.",
        |s| Some(s.connections as f64),
    ),
    (
        "corelane.policy.rejected",
        "",
        "1 while the policy file has an error and is not in force.",
        |s| Some(s.policy.error.is_some().into()),
    ),
    (
        "corelane.policy.needs_restart",
        "",
        "Changed keys that wait for a restart.",
        |s| Some(s.policy.needs_restart.len() as f64),
    ),
    (
        "corelane.storage.failing",
        "",
        "1 while the state folder cannot be written.",
        |s| Some(s.state.storage_error.is_some().into()),
    ),
];

const SHARED: [GaugeSpec<Status>; 5] = [
    ("corelane.redis.up", "", "1 while Redis answers.", |s| {
        Some(s.state.cluster.as_ref()?.connected.into())
    }),
    (
        "corelane.replicas",
        "",
        "Live replicas, as last seen.",
        |s| {
            let replicas = s.state.cluster.as_ref()?.replicas.iter();
            Some(replicas.filter(|r| r.presence == Presence::Live).count() as f64)
        },
    ),
    (
        "corelane.deferred.size",
        "By",
        "What waiting and dead requests take up.",
        |s| Some(s.state.deferred.as_ref()?.bytes as f64),
    ),
    (
        "corelane.deferred.max_size",
        "By",
        "The most that deferred requests may take up.",
        |s| Some(s.state.deferred.as_ref()?.max_bytes as f64),
    ),
    (
        "corelane.deferred.failing",
        "",
        "1 while the deferred queue cannot take requests.",
        |s| Some(s.state.deferred.as_ref()?.error.is_some().into()),
    ),
];

const CERTIFICATES: [GaugeSpec<CertificateStatus>; 1] = [(
    "corelane.certificate.expiry",
    "s",
    "When a certificate expires, in Unix time.",
    |c| Some(c.expires.as_second() as f64),
)];

const SWITCHES: [GaugeSpec<SwitchStatus>; 1] = [(
    "corelane.switch.off",
    "",
    "1 while a switch is off, by hand or by the level.",
    |s| Some(s.off.into()),
)];

const BACKLOGS: [GaugeSpec<Backlog>; 3] = [
    (
        "corelane.deferred.waiting",
        "",
        "Deferred requests that wait for delivery.",
        |b| Some(b.waiting as f64),
    ),
    (
        "corelane.deferred.dead",
        "",
        "Deferred requests on the dead list.",
        |b| Some(b.dead as f64),
    ),
    (
        "corelane.deferred.oldest_age",
        "s",
        "How long the oldest deferred request has waited.",
        |b| b.oldest_seconds.or(Some(0.0)),
    ),
];

pub(super) fn register(gauges: &Gauges) {
    gauges.plain(&PROCESS, |status| status);
    gauges.plain(&SHARED, |status| status);
    let help = "Reloads of the policy, by whether they took effect.";
    gauges.export(
        Counter("corelane.policy.reloads", "", help),
        |status, out| {
            out(status.policy.reloads as f64, &[("result", "applied")]);
            out(
                status.policy.failed_reloads as f64,
                &[("result", "rejected")],
            );
        },
    );
    gauges.each(&CERTIFICATES, "file", |status| {
        status.certificates.iter().map(|c| (&*c.file, c)).collect()
    });
    gauges.each(&SWITCHES, "switch", |status| {
        let switches = status.state.switches.iter();
        let shown = switches.filter(|switch| switch.off || is_small(status));
        shown.map(|switch| (&*switch.name, switch)).collect()
    });
    let help = "1 for the level in force, and 0 for the others.";
    gauges.export(Gauge("corelane.level", "", help), |status, out| {
        let current = status.state.level.as_ref().map(|level| &level.name);
        for step in &status.state.levels {
            out(
                (current == Some(&step.name)).into(),
                &[("level", &step.name)],
            );
        }
    });
    gauges.each(&BACKLOGS, "route", |status| {
        backlogs(status).map(|b| (&*b.route, b)).collect()
    });
    let help = "Requests that this replica accepted, could not store, or delivered.";
    gauges.export(
        Counter("corelane.deferred.requests", "", help),
        |status, out| {
            for backlog in backlogs(status) {
                for (result, count) in [
                    ("accepted", backlog.accepted),
                    ("refused", backlog.refused),
                    ("delivered", backlog.delivered),
                ] {
                    out(
                        count as f64,
                        &[("result", result), ("route", &backlog.route)],
                    );
                }
            }
        },
    );
}

fn backlogs(status: &Status) -> impl Iterator<Item = &Backlog> {
    status.state.deferred.iter().flat_map(|queue| &queue.routes)
}
