//! When the policy's certificates expire, and what follows from that.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::policy::Problem;

/// Renewal is usually due 30 days ahead, so one that has less than this left has been missed.
const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// A certificate that the gateway presents, to clients or to an upstream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CertificateStatus {
    /// Its file.
    pub file: String,
    /// The DNS names that it is for.
    pub names: Vec<String>,
    /// The last moment at which it is valid.
    pub expires: Timestamp,
    /// The keys that lead to it in the policy.
    #[serde(skip)]
    pub(super) place: Vec<String>,
}

impl CertificateStatus {
    /// What to tell an operator, if it has expired or is about to.
    pub fn warning(&self, now: Timestamp) -> Option<String> {
        let (file, left) = (&self.file, self.expires.duration_since(now));
        let when = self.expires.strftime("%Y-%m-%d %H:%M UTC");
        let verb = if left.is_negative() {
            "expired"
        } else {
            "expires"
        };
        (left < NOTICE).then(|| format!("the certificate {file} {verb} on {when}; renew it"))
    }

    pub(super) fn problem(&self, now: Timestamp) -> Option<Problem> {
        Some(Problem::new(&self.place, self.warning(now)?))
    }
}

/// Those of `wanted` that have expired. A file whose certificate `in_force` has expired as well is
/// let through: nothing valid is lost, and refusing would hold up every other change.
pub(super) fn expired(
    wanted: &[CertificateStatus],
    in_force: &[CertificateStatus],
    now: Timestamp,
) -> Vec<Problem> {
    let is_news = |new: &&CertificateStatus| {
        new.expires < now && !(in_force.iter()).any(|old| old.file == new.file && old.expires < now)
    };
    let expired = wanted.iter().filter(is_news);
    expired.filter_map(|it| it.problem(now)).collect()
}
