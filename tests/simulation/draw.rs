//! Draws a scenario from a number: a cluster, its traffic, and one thing that happens to it.
//!
//! The expectations follow from the kind of event alone, never from the numbers drawn.

use serde_json::{Value, json};

use crate::scenario::Scenario;

/// The seconds before the event, those allowed for finding the right answer, and the end.
const CALM: f64 = 12.0;
const SETTLED: f64 = CALM + 6.0;
const END: f64 = CALM + 22.0;

type Event = fn(&mut Draft);

/// The first half need no shedding, and the second half do.
const EVENTS: [(&str, Event); 20] = [
    ("growth", Draft::growth),
    ("cold-cache", Draft::cold_cache),
    ("slower-dependency", Draft::slower_dependency),
    ("slow-bank", Draft::slow_bank),
    ("collector", Draft::collector),
    ("sick-server", Draft::sick_server),
    ("broken-url", Draft::broken_url),
    ("flaky", Draft::flaky),
    ("new-slow-endpoint", Draft::new_slow_endpoint),
    ("listeners-join", Draft::listeners_join),
    ("surge", Draft::surge),
    ("closed-loop-flood", Draft::closed_loop_flood),
    ("thin-flood", Draft::thin_flood),
    ("scraper", Draft::scraper),
    ("workers-vanish", Draft::workers_vanish),
    ("short-queue", Draft::short_queue),
    ("hang", Draft::hang),
    ("slow-clients", Draft::slow_clients),
    ("own-bottleneck", Draft::own_bottleneck),
    ("shared-database", Draft::shared_database),
];

struct Draft {
    random: fastrand::Rng,
    spec: Value,
    servers: Vec<String>,
    workers: f64,
    /// The traffic that has done nothing wrong, unless the event says otherwise.
    bystanders: Vec<String>,
}

/// Any twenty numbers in a row cover every kind of event.
pub(crate) fn draw(number: u64) -> (String, Scenario) {
    let (name, event) = EVENTS[usize::try_from(number).unwrap() % EVENTS.len()];
    let mut draft = Draft::new(number, if name == "sick-server" { 2 } else { 1 });
    event(&mut draft);
    (
        format!("{number}-{name}"),
        serde_json::from_value(draft.spec).unwrap(),
    )
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "counts are drawn as floats"
)]
fn whole(count: f64) -> u32 {
    count.ceil() as u32
}

impl Draft {
    fn new(number: u64, least_servers: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(number);
        let count = [1, 1, 2, 3, 4, 6][random.usize(..6)].max(least_servers);
        let mut draft = Self {
            spec: json!({
                "patience": 6, "replicas": ([1, 1, 2, 3][random.usize(..4)]), "expect": [],
                "phases": [{ "seconds": CALM }, { "seconds": END - CALM }],
                "pools": { "idle": { "workers": 1_000_000 } },
            }),
            random,
            servers: (0..count).map(|server| format!("s{server}")).collect(),
            workers: 0.0,
            bystanders: vec!["browse".into(), "feed".into()],
        };
        let each = whole(draft.between(24.0, 200.0) / count as f64).max(8);
        draft.workers = f64::from(each) * count as f64;
        draft.spec["upstreams"] = json!({ "shop": draft.servers });
        draft.set_pools("workers", &json!(each));
        draft.add("pay", json!({}), (0.04, 0.1), (20.0, 120.0));
        draft.add(
            "browse",
            json!({ "priority": "high" }),
            (0.06, 0.14),
            (25.0, 150.0),
        );
        let least = (1.5 * draft.workers).max(50.0);
        draft.add(
            "feed",
            json!({ "priority": "low" }),
            (0.06, 0.14),
            (least, 2.0 * least),
        );
        if draft.random.f64() < 0.3 {
            draft.add_listeners(0.5);
        }
        if draft.random.f64() < 0.15 {
            draft.spec["stall_every"] = json!(20);
        }
        draft
    }

    /// Evenly spread on a scale of ratios.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.random.f64())
    }

    fn set_pools(&mut self, key: &str, value: &Value) {
        for server in &self.servers {
            self.spec["pools"][server][key] = value.clone();
        }
    }

    /// Traffic that keeps a `load` of the workers busy, with a mean time in the range of `ms`.
    fn add(&mut self, name: &str, mut route: Value, load: (f64, f64), ms: (f64, f64)) {
        let (load, ms) = (self.between(load.0, load.1), self.between(ms.0, ms.1));
        (route["ms"], route["rps"]) = (json!(ms), json!(load * self.workers * 1000.0 / ms));
        route["sigma"] = json!(self.between(0.25, if name == "pay" { 0.5 } else { 0.8 }));
        if name != "pay" && self.random.f64() < 0.3 {
            let misses = self.between(0.3, 0.6);
            (route["ms"], route["slow_mode"]) = (json!(1), json!([misses, ms / misses]));
        }
        route["stream"] = json!(name != "pay" && self.random.f64() < 0.2);
        self.spec["routes"][name] = route;
    }

    /// Event streams or long polls, which hold no worker.
    fn add_listeners(&mut self, rate: f64) {
        let (rps, ms) = (
            rate * self.between(10.0, 200.0),
            self.between(15_000.0, 40_000.0),
        );
        let mut route = json!({ "priority": "low", "pool": "idle", "rps": rps, "ms": ms, "patience": 90, "sigma": 0.2 });
        match self.random.usize(..3) {
            0 => route["stream"] = json!(true),
            1 => {
                (route["ms"], route["slow_mode"]) =
                    (json!(20), json!([self.between(0.3, 0.8), ms]));
            }
            _ => {}
        }
        self.spec["routes"]["events"] = route;
        self.expect("served", &["events"], 0.0, json!({ "min": 0.995 }));
    }

    fn figure(&self, route: &str, key: &str) -> f64 {
        self.spec["routes"][route][key].as_f64().unwrap()
    }

    fn mean_ms(&self, route: &str) -> f64 {
        match self.spec["routes"][route]["slow_mode"].as_array() {
            Some(mode) => mode.iter().filter_map(Value::as_f64).product(),
            None => self.figure(route, "ms"),
        }
    }

    /// Takes a second mode away, and keeps the mean.
    fn make_plain(&mut self, route: &str) -> f64 {
        let ms = self.mean_ms(route);
        let route = &mut self.spec["routes"][route];
        (route["ms"], route["slow_mode"]) = (json!(ms), Value::Null);
        ms
    }

    fn change(&mut self, what: &str, name: &str, value: impl Into<Value>) {
        self.spec["phases"][1][what][name] = value.into();
    }

    /// The rate at which a route alone would ask for several times the capacity.
    fn flood(&mut self, route: &str) -> f64 {
        self.between(1.5, 4.0) * self.workers * 1000.0 / self.mean_ms(route)
    }

    fn expect(&mut self, figure: &str, routes: &[impl AsRef<str>], from: f64, mut bound: Value) {
        let routes: Vec<_> = routes.iter().map(AsRef::as_ref).collect();
        bound[figure] = if figure == "goodput" {
            json!(routes[0])
        } else {
            json!(routes)
        };
        bound["during"] = json!([from, END]);
        self.spec["expect"].as_array_mut().unwrap().push(bound);
    }

    fn expect_no_shedding(&mut self) {
        let bystanders = self.bystanders.clone();
        self.expect("served", &["pay"], CALM + 2.0, json!({ "min": 0.997 }));
        self.expect("served", &bystanders, CALM, json!({ "min": 0.98 }));
        self.expect("served", &bystanders, SETTLED, json!({ "min": 0.995 }));
    }

    fn expect_protection(&mut self, goodput: Option<(&str, f64)>) {
        self.expect("served", &["pay"], SETTLED, json!({ "min": 0.99 }));
        self.expect("slowdown", &["pay"], SETTLED, json!({ "max": 1.8 }));
        self.expect("served", &["browse"], SETTLED, json!({ "min": 0.97 }));
        if let Some((pool, least)) = goodput {
            self.expect("goodput", &[pool], SETTLED, json!({ "min": least }));
        }
    }

    fn growth(&mut self) {
        for route in ["pay", "browse", "feed"] {
            self.change("rps", route, 1.8 * self.figure(route, "rps"));
        }
        self.expect_no_shedding();
    }

    fn cold_cache(&mut self) {
        let route = ["browse", "feed"][self.random.usize(..2)];
        let miss = 4.0 * self.make_plain(route);
        (
            self.spec["routes"][route]["ms"],
            self.spec["routes"][route]["slow_mode"],
        ) = (json!(1), json!([0.15, miss]));
        self.change("slow_mode", route, json!([0.6, miss]));
        self.expect_no_shedding();
    }

    fn slower_dependency(&mut self) {
        let route = ["pay", "browse", "feed"][self.random.usize(..3)];
        let ms = self.make_plain(route) * self.between(1.5, 3.0);
        self.change("ms", route, ms);
        self.expect_no_shedding();
    }

    fn slow_bank(&mut self) {
        self.spec["routes"]["pay"]["pool"] = json!("idle");
        let ms = self.between(600.0, 1500.0);
        self.change("ms", "pay", ms);
        self.expect_no_shedding();
    }

    fn collector(&mut self) {
        let pauses = json!([self.between(3.0, 8.0), self.between(80.0, 400.0)]);
        self.set_pools("pauses", &pauses);
        self.expect_no_shedding();
    }

    fn sick_server(&mut self) {
        let slowness = self.between(10.0, 50.0);
        if self.random.bool() {
            self.change("workers", "s0", 0);
        } else {
            self.change("slow", "s0", slowness);
        }
        self.expect("served", &["pay"], CALM + 3.0, json!({ "min": 0.999 }));
        self.expect(
            "served",
            &["browse", "feed"],
            CALM + 3.0,
            json!({ "min": 0.98 }),
        );
    }

    fn broken_url(&mut self) {
        self.spec["routes"]["broken"] = json!({ "under": "feed", "ms": 10, "callers": 1 });
        let rps = self.between(10.0, 500.0);
        self.change("rps", "broken", rps);
        self.change(
            ["errors", "unavailable"][self.random.clone().usize(..2)],
            "broken",
            1.0,
        );
        self.expect_no_shedding();
    }

    /// A share of all calls gets a 503, whatever the load.
    fn flaky(&mut self) {
        let share = self.between(0.003, 0.1);
        self.change("unavailable", "pay", share);
        self.change("unavailable", "browse", share);
        self.expect("served", &["feed"], CALM, json!({ "min": 0.995 }));
        self.expect(
            "served",
            &["browse"],
            CALM,
            json!({ "min": 0.98 - 1.5 * share }),
        );
    }

    fn new_slow_endpoint(&mut self) {
        let ms = self.between(500.0, 2000.0);
        self.spec["routes"]["reports"] = json!({ "under": "browse", "ms": ms });
        self.change("rps", "reports", 0.2 * self.workers * 1000.0 / ms);
        self.bystanders.push("reports".into());
        self.expect_no_shedding();
    }

    fn listeners_join(&mut self) {
        self.add_listeners(1.0);
        self.change("rps", "events", self.figure("events", "rps"));
        self.spec["routes"]["events"]["rps"] = json!(0);
        self.expect_no_shedding();
    }

    fn surge(&mut self) {
        let (rps, shared_cpu) = (self.flood("feed"), self.random.f64() < 0.3);
        self.set_pools("shared_cpu", &json!(shared_cpu));
        self.change("rps", "feed", rps);
        self.expect_protection(Some(("shop", 0.8)));
    }

    fn closed_loop_flood(&mut self) {
        let clients = self.between(2.0, 8.0) * self.workers;
        self.change("clients", "feed", clients);
        self.expect_protection(Some(("shop", 0.8)));
    }

    fn thin_flood(&mut self) {
        let (count, times_capacity) = (self.random.u32(8..40), self.between(1.5, 4.0));
        for endpoint in 0..count {
            let (name, ms) = (format!("part{endpoint}"), self.between(20.0, 400.0));
            let whole_pool = self.workers * 1000.0 / ms / f64::from(count);
            self.spec["routes"][&name] =
                json!({ "under": "feed", "ms": ms, "rps": 0.2 * whole_pool });
            self.change("rps", &name, times_capacity * whole_pool);
        }
        self.expect_protection(Some(("shop", 0.8)));
    }

    fn scraper(&mut self) {
        self.spec["routes"]["scraper"] =
            json!({ "like": "feed", "callers": self.random.u64(1..8) });
        let rps = self.flood("feed");
        self.change("rps", "scraper", rps);
        self.expect("served", &["feed"], SETTLED, json!({ "min": 0.95 }));
        self.expect_protection(Some(("shop", 0.8)));
    }

    fn workers_vanish(&mut self) {
        self.spec["routes"]["feed"]["rps"] =
            json!(0.5 * self.workers * 1000.0 / self.mean_ms("feed"));
        for server in self.servers.clone() {
            self.change(
                "workers",
                &server,
                whole(0.5 * self.workers / self.servers.len() as f64),
            );
        }
        self.expect_protection(Some(("shop", 0.8)));
    }

    fn short_queue(&mut self) {
        let length =
            whole(self.between(0.1, 0.5) * self.workers / self.servers.len() as f64).max(4);
        self.set_pools("queue", &json!(length));
        let rps = self.flood("feed");
        self.change("rps", "feed", rps);
        self.expect(
            "breaker_open",
            &["browse", "feed"],
            CALM,
            json!({ "max": 0 }),
        );
        self.expect_protection(Some(("shop", 0.65)));
    }

    fn hang(&mut self) {
        let (ms, rps, hung) = (
            self.between(40.0, 120.0),
            self.between(0.15, 0.6) * self.workers,
            self.between(8000.0, 30_000.0),
        );
        self.spec["routes"]["lookup"] = json!({ "under": "feed", "ms": ms, "rps": rps });
        self.change("ms", "lookup", hung);
        self.expect("served", &["feed"], SETTLED, json!({ "min": 0.95 }));
        self.expect_protection(None);
    }

    /// They fill the pool before anything shows, and cannot be recalled, so this is judged later.
    fn slow_clients(&mut self) {
        let (ms, direction) = (
            self.between(3000.0, 5000.0),
            ["upload_ms", "download_ms"][self.random.usize(..2)],
        );
        self.spec["routes"]["files"] =
            json!({ "priority": "low", "ms": 30, direction: ms, "blocking": true, "patience": 30 });
        let rps = self.between(1.2, 3.0) * self.workers * 1000.0 / ms;
        self.change("rps", "files", rps);
        self.expect("prompt", &["pay"], CALM + 11.0, json!({ "min": 0.98 }));
        self.expect("served", &["browse"], CALM + 11.0, json!({ "min": 0.97 }));
        self.expect("served", &["files"], CALM + 11.0, json!({ "min": 0.1 }));
    }

    fn own_bottleneck(&mut self) {
        let (workers, ms) = (self.between(8.0, 40.0).ceil(), self.between(30.0, 120.0));
        self.spec["pools"]["index"] = json!({ "workers": whole(workers) });
        self.spec["routes"]["search"] =
            json!({ "priority": "high", "pool": "index", "ms": ms, "rps": 400.0 * workers / ms });
        let rps = self.between(1.5, 4.0) * workers * 1000.0 / ms;
        self.change("rps", "search", rps);
        self.expect("served", &["feed"], SETTLED, json!({ "min": 0.97 }));
        self.expect_protection(Some(("index", 0.8)));
    }

    fn shared_database(&mut self) {
        self.spec["upstreams"]["warehouse"] = json!(self.servers);
        self.spec["routes"]["feed"]["upstream"] = json!("warehouse");
        let rps = self.flood("feed");
        self.change("rps", "feed", rps);
        self.expect_protection(Some(("shop", 0.75)));
    }
}
