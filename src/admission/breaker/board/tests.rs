use http::Method;

use super::*;
use crate::admission::Outcome::{Failure, Success};
use crate::policy;

/// A route whose calls come 10 ms apart, and end at once.
struct Route {
    board: Board,
    now: Duration,
    /// Whose breakers have opened: an endpoint's, or `route`.
    opened: Vec<String>,
}

fn board(default: bool) -> Board {
    let breaker: policy::Breaker = serde_saphyr::from_str("{}").unwrap();
    Board::new(&[breaker.settings()], default, Duration::from_secs(30), 7)
}

fn result(outcome: Outcome) -> FinishedCall {
    FinishedCall {
        outcome,
        latency: Duration::ZERO,
        path_known: Some(true),
        queue_full: false,
    }
}

impl Route {
    fn new(default: bool) -> Self {
        Self {
            board: board(default),
            now: Duration::from_hours(1),
            opened: Vec::new(),
        }
    }

    /// One with the default breaker, on which `paths` have been well, a minute ago.
    fn serving(paths: &[&str]) -> Self {
        let mut route = Self::new(true);
        for path in paths {
            assert_eq!(route.calls(path, result(Success), 20), 20);
        }
        route.now += Duration::from_mins(1);
        route
    }

    fn ask(&mut self, path: &str) -> Option<Pass> {
        self.now += Duration::from_millis(10);
        let asked = Asked {
            method: &Method::GET,
            path,
            grpc: false,
        };
        let (_, pass, refusal) = self.board.admit(asked, self.now, |_, _| {});
        refusal.is_none().then_some(pass)
    }

    /// Says how many were admitted.
    fn calls(&mut self, path: &str, result: FinishedCall, count: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..count {
            let Some(pass) = self.ask(path) else { continue };
            admitted += 1;
            self.board.settle(pass, result, self.now, |which, change| {
                self.opened.extend(change.opening.map(|_| match which {
                    Which::Route(_) => "route".to_owned(),
                    Which::Endpoint(shape) => shape.text.to_string(),
                }));
            });
        }
        admitted
    }
}

#[test]
fn a_broken_url_opens_only_its_own_after_twenty_calls_whether_or_not_it_is_new() {
    let broken = "/api/reports/7/pdf";
    for known in [&[][..], &["/api/cart"], &["/api/cart", broken]] {
        let mut route = Route::serving(known);
        assert_eq!(route.calls(broken, result(Failure), 50), 20, "{known:?}");
        assert_eq!(route.opened, ["GET /api/reports/{id}/pdf"]);
        assert_eq!(route.calls("/api/cart", result(Success), 50), 50);
    }
}

#[test]
fn failing_deliveries_do_not_make_one_broken_url_an_outage() {
    let mut route = Route::serving(&["/cart", "/reviews"]);
    for _ in 0..15 {
        route.calls("/reviews", result(Failure), 1);
        route.calls(Asked::UNKNOWN.path, result(Failure), 1);
    }
    assert_eq!(route.calls("/cart", result(Success), 1), 1);
}

#[test]
fn when_everything_fails_the_routes_opens_after_twenty_calls_in_all() {
    let paths = ["/cart", "/stock", "/users/1", "/users/1/orders"];
    for known in [&[][..], &paths] {
        let mut route = Route::serving(known);
        let all = paths.iter().cycle().take(60);
        let admitted = all.map(|path| route.calls(path, result(Failure), 1));
        assert_eq!(admitted.sum::<usize>(), 20);
        assert_eq!(route.opened, ["route"]);
        assert!(route.ask("/never/seen").is_none());
    }
}

#[test]
fn two_broken_urls_beside_a_healthy_one_are_no_outage() {
    let mut route = Route::serving(&["/cart"]);
    for _ in 0..10 {
        route.calls("/pdf", result(Failure), 3);
        route.calls("/csv", result(Failure), 3);
        assert_eq!(route.calls("/cart", result(Success), 1), 1);
    }
    assert_eq!(route.opened, ["GET /pdf", "GET /csv"]);
}

#[test]
fn a_written_breaker_covers_the_route() {
    let mut route = Route::new(false);
    assert_eq!(route.calls("/pdf", result(Failure), 50), 20);
    assert!(route.ask("/cart").is_none());
    assert!(route.board.troubled(route.now).is_empty());
}

#[test]
fn only_written_breakers_count_what_a_full_queue_turns_away() {
    let full = FinishedCall {
        queue_full: true,
        ..result(Failure)
    };
    let admitted = |default| Route::new(default).calls("/cart", full, 50);
    assert_eq!([true, false].map(admitted), [50, 20]);
}

#[test]
fn a_probe_that_is_given_back_is_replaced_and_good_ones_close_it() {
    let mut route = Route::serving(&["/pdf"]);
    route.calls("/pdf", result(Failure), 20);
    route.now += Duration::from_secs(3);
    let probes = [(); 3].map(|()| route.ask("/pdf").unwrap());
    assert!(probes.iter().all(Pass::is_probe) && route.ask("/pdf").is_none());
    for probe in probes {
        route.board.release(probe);
    }
    assert_eq!(route.calls("/pdf", result(Success), 3), 3);
    let (view, _) = route.board.view(route.now, |_, _| {}).remove(0);
    assert_eq!(
        (view.state, view.opened, view.closed),
        (BreakerState::Closed, 1, 1)
    );
}

#[test]
fn the_view_names_a_broken_endpoint_until_nobody_asks_for_it() {
    let mut route = Route::serving(&["/cart"]);
    route.calls("/pdf", result(Failure), 20);
    let (view, shape) = route.board.view(route.now, |_, _| {}).remove(0);
    assert_eq!(
        (view.state, &*shape.unwrap().text),
        (BreakerState::Open, "GET /pdf")
    );
    let (view, shape) = route.board.view(route.now + DESERTED, |_, _| {}).remove(0);
    assert_eq!(
        (view.state, view.opened, shape),
        (BreakerState::Closed, 1, None)
    );
}

#[test]
fn a_reload_keeps_an_endpoints_breaker_unless_breakers_are_then_written() {
    for default in [true, false] {
        let mut route = Route::serving(&["/cart"]);
        route.calls("/pdf", result(Failure), 20);
        let previous = std::mem::replace(&mut route.board, board(default));
        route.board.inherit(&previous);
        assert_eq!(route.ask("/pdf").is_none(), default);
    }
}
