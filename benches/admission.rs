//! The CPU that admission and accounting take for a request, on two threads against one.
//!
//! There are no sockets and nothing else to do, so the threads meet at their locks far more often
//! than workers do.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use corelane::admission::Outcome;
use corelane::admission::overload::{CallEnd, Rank};
use corelane::admission::shapes::Asked;
use corelane::clock;
use corelane::events::Events;
use corelane::guards::breakers::{Breakers, FinishedCall};
use corelane::guards::caller::Who;
use corelane::guards::shedder::{Admission, Asking, Lane, Shedder};
use corelane::policy::{Per, Source};
use corelane::telemetry::{Meters, Telemetry};
use http::{Request, StatusCode};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

const POLICY: &str = "
upstreams:
  shop: { servers: ['http://127.0.0.1:1'] }
  news: { servers: ['http://127.0.0.1:2'] }
routes:
  items: { match: { path: /items/** }, upstream: shop, class: auxiliary }
  search: { match: { path: /search/** }, upstream: shop, class: auxiliary }
  feed: { match: { path: /feed/** }, upstream: news, class: auxiliary }
";
const REQUESTS: u32 = 300_000;
const ROUNDS: usize = 11;
const LATENCY: Duration = Duration::from_millis(1);

/// The least that threads can share if they are to keep one count of calls in flight.
static IN_FLIGHT: Mutex<u64> = Mutex::new(0);

struct Route {
    lane: Lane,
    breakers: Arc<Breakers>,
    meters: Arc<Meters>,
}

impl Route {
    /// Takes requests through the steps that the proxy does. Gives this thread's CPU time.
    fn serve(&self, shared: Option<&Mutex<u64>>) -> Result<Duration> {
        let (head, ()) = Request::get("/items/42/reviews").body(())?.into_parts();
        let asked = Asked {
            method: &head.method,
            path: head.uri.path(),
            grpc: false,
        };
        let finished = FinishedCall {
            outcome: Outcome::Success,
            latency: LATENCY,
            path_known: Some(true),
            queue_full: false,
        };
        for _ in 0..REQUESTS {
            let (client, now) = (Ipv4Addr::LOCALHOST.into(), clock::now());
            let mut observation = self.meters.observe(&head, client, false, now);
            let mut lock = self.lane.lock();
            let ruling = self.breakers.admit(&mut lock, asked, now);
            let asking = Asking {
                endpoint: &ruling.endpoint,
                rank: Rank::Normal,
                who: Who::of(&Per::ClientIp, &head, client),
                may_wait: false,
                swamped: None,
            };
            let Admission::Now(mut slot) = lock.admit(asking, now) else {
                bail!("a request was held back");
            };
            shared.inspect(|count| *count.lock() += 1);
            let ended = now + LATENCY;
            observation.answered(StatusCode::OK, ended);
            observation.called(now, LATENCY, Some(StatusCode::OK), Outcome::Success);
            let mut lock = self.lane.lock();
            slot.finish(&mut lock, CallEnd::Answered, Duration::ZERO, ended);
            (self.breakers).settle(&mut lock, ruling.permit, finished, ended);
            lock.release();
            shared.inspect(|count| *count.lock() -= 1);
        }
        Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
    }
}

/// Microseconds of CPU for a request, with a thread for each of `routes`.
fn cost(routes: &[&Route], shared: Option<&Mutex<u64>>) -> Result<f64> {
    thread::scope(|scope| {
        let threads: Vec<_> = (routes.iter())
            .map(|route| scope.spawn(|| route.serve(shared)))
            .collect();
        let mut total = Duration::ZERO;
        for thread in threads {
            total += thread.join().map_err(|_| anyhow!("a thread panicked"))??;
        }
        Ok(total.as_secs_f64() * 1e6 / f64::from(REQUESTS) / routes.len() as f64)
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (policy, events) = (
        Source::new("policy.yaml", POLICY).policy()?,
        Events::default(),
    );
    let (shedder, telemetry) = (Shedder::new(events.clone()), Telemetry::start()?);
    shedder.configure(&policy);
    (telemetry.configure(&policy)).map_err(|problem| anyhow!("{problem:?}"))?;
    let [items, search, feed] = ["items", "search", "feed"].map(|name| {
        let (spec, lane) = (&policy.routes[name], shedder.lane(name, None));
        Route {
            breakers: Breakers::new(name, spec, &lane, None, &events, clock::now()),
            meters: telemetry.route(name, spec),
            lane,
        }
    });
    println!("| The two threads have | One thread, µs | Two, µs | Ratio |\n|---|---|---|---|");
    for (title, other, shared) in [
        ("The same route", &items, None),
        ("A route each, to one upstream", &search, None),
        ("An upstream each", &feed, None),
        ("The same, and one bare counter", &feed, Some(&IN_FLIGHT)),
    ] {
        let (mut alone, mut together, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (one, two) = (cost(&[&items], shared)?, cost(&[&items, other], shared)?);
            alone.push(one);
            together.push(two);
            ratios.push(two / one);
        }
        let [alone, together, ratio] = [alone, together, ratios].map(median);
        println!("| {title} | {alone:.2} | {together:.2} | {ratio:.2} |");
    }
    Ok(())
}
