//! The status of other replicas, and of all together.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Status, Tone};
use crate::clock;
use crate::events::timestamp;
use crate::gateway::Gateway;
use crate::gateway::history::{Chart, Point};
use crate::state::{Packed, Views};

/// The most routes that a replica shows to the others: those in trouble, then core, then the busiest.
const MAX_SHOWN: usize = 2000;
/// Those who ask within this long of each other, as a console does, share one round of answers.
const TOGETHER: Duration = Duration::from_millis(50);

/// Whose figures are wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum ReplicaScope {
    /// Those of the replica that is asked.
    #[default]
    Own,
    /// Those of all together, which is written `all`.
    All,
    /// Those of the replica with this name.
    Replica(String),
}

impl From<String> for ReplicaScope {
    fn from(word: String) -> Self {
        if word == "all" {
            Self::All
        } else {
            Self::Replica(word)
        }
    }
}

/// What one replica shows to another.
#[derive(Serialize, Deserialize)]
struct ReplicaView {
    status: Status,
    seconds: Vec<Point>,
}

/// The last round of answers, and when it was asked for.
#[derive(Default)]
pub(in crate::gateway) struct Gathered(tokio::sync::Mutex<Option<(Instant, Views)>>);

impl Gateway {
    /// The views of the other replicas that `scope` covers.
    pub async fn views(&self, scope: &ReplicaScope) -> Views {
        if self.is_alone_in(scope) {
            return Views::new();
        }
        let (asked, mut last) = (clock::now(), self.gathered.0.lock().await);
        last.take_if(|(began, _)| *began + TOGETHER < asked);
        let (_, views) = match &mut *last {
            Some(round) => round,
            none => none.insert((clock::now(), self.state.gather().await)),
        };
        let covered = views.iter().filter(|(name, _)| scope.covers(name));
        covered.cloned().collect()
    }

    /// The status within `scope`, given its `views`; none if it is one replica that gave none.
    pub fn status_of(&self, scope: &ReplicaScope, views: &Views) -> Option<Status> {
        let (mut others, mut missing) = (Vec::new(), Vec::new());
        for (name, view) in views {
            match view.as_ref().and_then(Packed::unpack::<ReplicaView>) {
                Some(view) => others.push(view.status),
                None => missing.push(name),
            }
        }
        let mut first = self.figures();
        if *scope != ReplicaScope::All && !self.is_alone_in(scope) {
            let switches = first.state.switches;
            first = others.pop()?;
            first.state.switches = switches;
        }
        let mut status = first.concluded(others, timestamp());
        let notice = Tone::Bad.listing("these figures lack the replicas that gave none", missing);
        let place = status.notices.partition_point(|it| it.tone == Tone::Bad);
        status.notices.splice(place..place, notice);
        Some(status)
    }

    /// The last five minutes within `scope`, given its `views`.
    pub fn seconds_of(&self, scope: &ReplicaScope, views: &Views) -> Chart {
        let views = views
            .iter()
            .filter_map(|(_, view)| view.as_ref()?.unpack::<ReplicaView>());
        let own = (*scope == ReplicaScope::All || self.is_alone_in(scope))
            .then(|| self.timeline.lock().seconds());
        Chart::of_seconds(
            views.map(|view| view.seconds).chain(own).flatten(),
            timestamp(),
        )
    }

    fn is_alone_in(&self, scope: &ReplicaScope) -> bool {
        match scope {
            ReplicaScope::Own => true,
            ReplicaScope::All => false,
            ReplicaScope::Replica(name) => name == self.state.replica(),
        }
    }

    fn view(&self) -> ReplicaView {
        let mut status = self.figures();
        status.state.switches.clear();
        if status.routes.len() > MAX_SHOWN {
            (status.routes)
                .sort_by_key(|route| (route.rank(), Reverse(route.traffic.rate.to_bits())));
            status.routes.truncate(MAX_SHOWN);
            let shown: BTreeSet<_> = status.routes.iter().map(|route| &route.name).collect();
            status
                .overload
                .routes
                .retain(|name, _| shown.contains(name));
        }
        let seconds = self.timeline.lock().seconds();
        ReplicaView { status, seconds }
    }
}

impl ReplicaScope {
    /// Whether it takes in the replica called `name`. The history of the one that is asked is the
    /// cluster's, since that holds its predecessors.
    pub(in crate::gateway) fn covers(&self, name: &str) -> bool {
        match self {
            Self::Own | Self::All => true,
            Self::Replica(only) => only == name,
        }
    }
}

/// Shows this replica to the others whenever they ask.
pub(in crate::gateway) async fn answer_replicas(gateway: Arc<Gateway>) {
    let view = || {
        let gateway = gateway.clone();
        let packing = tokio::task::spawn_blocking(move || Packed::of(&gateway.view()));
        async { packing.await.unwrap_or_default() }
    };
    gateway.state.answer(view).await;
}
