//! Switches, the level, the deferred queue and replicas.

use std::io;

use super::super::screen::{line, list, moment, or_dash, span, table};
use crate::policy::Size;
use crate::state::{
    Backlog, LevelStatus, Presence, ReplicaStatus, Signature, StateReport, SwitchStatus,
};

pub(super) fn level(state: &StateReport) -> String {
    let plan = match &state.levels[..] {
        [] => String::new(),
        levels => format!(" (plan: {})", list(levels.iter().map(|step| &step.name))),
    };
    let Some(level) = &state.level else {
        return format!("none{plan}");
    };
    let gone = if level.rank.is_none() {
        ", no longer in the policy"
    } else {
        ""
    };
    format!("{}{gone}, {}{plan}", level.name, signed(&level.order, "at"))
}

pub(super) fn scheduled(level: &LevelStatus) -> String {
    format!("{}, {}", level.name, signed(&level.order, "from"))
}

/// `at` is the word before its time.
fn signed(order: &Signature, at: &str) -> String {
    let until = order.until.map(|until| format!(" until {}", moment(until)));
    let reason = order.reason.as_ref().map(|reason| format!(": {reason}"));
    let (until, reason) = (until.unwrap_or_default(), reason.unwrap_or_default());
    format!("by {} {at} {}{until}{reason}", order.by, moment(order.at))
}

pub(super) fn tables(state: &StateReport) -> io::Result<()> {
    let header = ["SWITCH", "STATE", "ROUTES", "LAST ORDER"];
    table(header, state.switches.iter().map(switch))?;
    if let Some(queue) = &state.deferred {
        let header = [
            "DEFERRED",
            "WAITING",
            "OLDEST",
            "DEAD",
            "DELIVERED",
            "HELD BECAUSE",
        ];
        table(header, queue.routes.iter().map(backlog))?;
        let (used, most) = (Size(queue.bytes), Size(queue.max_bytes));
        line(format!("The queue holds {used} of {most}."))?;
    }
    if let Some(cluster) = &state.cluster {
        let header = ["REPLICA", "STATE", "SWITCHES", "VERSION", "STARTED"];
        table(header, cluster.replicas.iter().map(replica))?;
        let health = if cluster.connected {
            "answers"
        } else {
            "is DOWN, so that list may be out of date"
        };
        line(format!(
            "Cluster `{}`: Redis at {} {health}.",
            cluster.name, cluster.redis
        ))?;
    }
    Ok(())
}

fn switch(switch: &SwitchStatus) -> [String; 4] {
    let state = match (switch.by_hand, switch.by_level) {
        (false, false) => "on",
        (true, false) => "OFF",
        (false, true) => "OFF by level",
        (true, true) => "OFF, and by level",
    };
    let order = or_dash(switch.order.as_ref().map(|order| signed(order, "at")));
    [
        switch.name.clone(),
        state.into(),
        list(&switch.routes),
        order,
    ]
}

fn backlog(backlog: &Backlog) -> [String; 6] {
    [
        backlog.route.clone(),
        backlog.waiting.to_string(),
        or_dash(backlog.oldest_seconds.map(span)),
        backlog.dead.to_string(),
        backlog.delivered.to_string(),
        or_dash(backlog.held.as_ref()),
    ]
}

fn replica(replica: &ReplicaStatus) -> [String; 5] {
    let presence = match replica.presence {
        Presence::Live => "live",
        Presence::Silent => "SILENT",
        Presence::Lost => "LOST",
    };
    [
        replica.name.clone(),
        presence.into(),
        if replica.up_to_date {
            "applied"
        } else {
            "BEHIND"
        }
        .into(),
        replica.version.clone(),
        moment(replica.started),
    ]
}
