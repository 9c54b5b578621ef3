//! The state of an upstream's own load reports, and the task that scrapes them.

use serde_json::json;

use crate::admission::overload::{STALE_AFTER, Seconds};
use crate::events::{EventKind, Events};
use crate::signals::orca::BadReport;

/// What is wrong with an upstream's reports. A problem is kept for a while after it was last
/// seen, so that one bad server among good ones makes one event.
#[derive(Default)]
pub(super) struct Reports {
    has_sent_headers: bool,
    malformed: Option<(BadReport, Seconds)>,
    /// When the answers since the last header began, and when the latest came.
    silent: Option<(Seconds, Seconds)>,
    scrape: Option<(String, Seconds)>,
    announced: bool,
}

impl Reports {
    pub(super) fn on_header(&mut self, malformed: Option<BadReport>, now: Seconds) {
        (self.has_sent_headers, self.silent) = (true, None);
        let lasting = self.malformed.filter(|(_, at)| now - at < STALE_AFTER);
        self.malformed = malformed.map(|problem| (problem, now)).or(lasting);
    }

    pub(super) fn on_answer(&mut self, now: Seconds) {
        if self.has_sent_headers {
            // An answer's own header may be passed on after it, so the first one proves nothing.
            self.silent = Some(match self.silent {
                Some((first, _)) if first.is_finite() => (first, now),
                Some(_) => (now, now),
                None => (f64::INFINITY, now),
            });
        }
    }

    pub(super) fn on_scrape(&mut self, problem: Option<String>, now: Seconds) {
        let lasting = self.scrape.take().filter(|(_, at)| now - at < STALE_AFTER);
        self.scrape = problem.map(|problem| (problem, now)).or(lasting);
    }

    pub(super) fn stop_scraping(&mut self) {
        self.scrape = None;
    }

    fn is_stale(&self) -> bool {
        self.silent
            .is_some_and(|(first, last)| last - first > STALE_AFTER)
    }

    pub(super) fn problem(&self) -> Option<String> {
        if let Some((problem, _)) = &self.scrape {
            Some(format!("the metrics endpoint cannot be used: {problem}"))
        } else if self.is_stale() {
            Some("the endpoint-load-metrics header has stopped coming".to_owned())
        } else {
            let (problem, _) = self.malformed?;
            Some(format!(
                "the endpoint-load-metrics header is malformed: {problem}"
            ))
        }
    }

    /// The problem, if there being one has changed since this was last asked.
    pub(super) fn news(&mut self) -> Option<News> {
        let troubled = self.scrape.is_some() || self.malformed.is_some() || self.is_stale();
        (std::mem::replace(&mut self.announced, troubled) != troubled).then(|| News(self.problem()))
    }
}

/// A problem that has begun, or none if it has ended.
pub(super) struct News(Option<String>);

impl News {
    pub(super) fn emit(self, upstream: &str, events: &Events) {
        let message = match &self.0 {
            Some(problem) => format!("Ignoring load reports of {upstream}: {problem}."),
            None => format!("The load reports of {upstream} are in order again."),
        };
        events.emit(
            EventKind::Signal,
            upstream,
            message,
            json!({ "problem": self.0 }),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_stale_when_answers_go_on_without_them() {
        let mut reports = Reports::default();
        reports.on_header(None, 0.0);
        reports.on_answer(0.0);
        reports.on_answer(60.0);
        assert_eq!(reports.problem(), None, "the upstream was only idle");
        reports.on_answer(66.0);
        assert!(reports.problem().unwrap().contains("stopped coming"));
        reports.on_header(None, 67.0);
        assert_eq!(reports.problem(), None);
    }

    #[test]
    fn one_bad_server_among_good_ones_is_one_piece_of_news() {
        let mut reports = Reports::default();
        let mut news = 0;
        for step in 0..100 {
            reports.on_header((step % 3 == 0).then_some(BadReport::Form), f64::from(step));
            news += i32::from(reports.news().is_some());
        }
        assert_eq!(news, 1);
    }
}
