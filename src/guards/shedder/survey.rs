//! What the verdict and the capacities are made from, collected once a second.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Shedder;
use crate::admission::overload::{Output, Seconds};

/// The upstreams and core routes that have something to tell.
#[derive(Debug, Default)]
pub struct SecondSurvey {
    /// What each upstream has got done since the last survey.
    pub outputs: BTreeMap<String, Output>,
    /// The upstreams of which more is asked than they can do, each with the limit that holds it.
    pub saturated: BTreeMap<String, f64>,
    /// Those of which core traffic alone asks more.
    pub over_capacity: Vec<String>,
    /// How long each call of each core route has waited for the service.
    pub waits: HashMap<String, Vec<Seconds>>,
}

impl Shedder {
    /// Takes what the upstreams have got done, and looks at their core calls.
    pub fn survey(&self) -> SecondSurvey {
        let mut survey = SecondSurvey::default();
        for (name, control) in &self.layout.lock().controls {
            let (mut state, now) = (control.state.lock(), self.replica.now());
            let output = state.law.take_output();
            if output != Output::default() {
                survey.outputs.insert(name.clone(), output);
            }
            if !state.awake {
                continue;
            }
            survey.saturated.extend(
                state
                    .law
                    .saturating_limit(now)
                    .map(|limit| (name.clone(), limit)),
            );
            if state.law.view(now).core_over_capacity {
                survey.over_capacity.push(name.clone());
            }
            let mut waits = HashMap::<_, Vec<_>>::default();
            for (route, age) in state.law.core_waits(now) {
                waits.entry(route).or_default().push(age);
            }
            for (route, ages) in waits {
                let route = state.routes[&route].clone();
                survey.waits.entry(route).or_default().extend(ages);
            }
        }
        survey
    }
}
