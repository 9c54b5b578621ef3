//! The queue with a courier that follows a script, on each kind of store.

use std::cell::RefCell;
use std::process::Stdio;
use std::rc::Rc;

use http::{HeaderMap, Method, StatusCode};
use tempfile::TempDir;
use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;

use super::ops::{DeferredRecord, Depth, Settlement};
use super::*;
use crate::policy::Source;

const SECRET: &str = "a key that is long enough to be taken";

fn policy(more: &str) -> Policy {
    let text = format!(
        "
upstreams: {{ shop: {{ servers: 'http://127.0.0.1:1' }} }}
routes:
  a: {{ match: {{ path: /a, methods: POST }}, upstream: shop, class: auxiliary, fallback: [{{ defer: {{}} }}] }}
  b: {{ match: {{ path: /b, methods: POST }}, upstream: shop, class: auxiliary, fallback: [{{ defer: {{}} }}] }}
{more}"
    );
    let policy = Source::new("policy.yaml", text).policy_with(&figment::Figment::new());
    policy.unwrap()
}

async fn open(folder: &TempDir, policy: &Policy) -> Arc<DeferredQueue> {
    let cluster = policy.cluster.as_ref();
    let surroundings = Surroundings {
        folder: Arc::new(Folder::lock(folder.path().join("state")).unwrap()),
        link: cluster.map(|spec| RedisLink::new(spec, policy).unwrap()),
        given_key: Some(SealingKey::new(SECRET, "the key").unwrap()),
        events: Events::default(),
        replica: "one".into(),
        replicas: Arc::new(AtomicU32::new(1)),
    };
    let queue = DeferredQueue::new(surroundings, policy);
    queue.open().await.unwrap();
    queue
}

fn parcel(route: &str, body: &[u8]) -> Parcel {
    Parcel {
        route: route.into(),
        method: Method::POST,
        target: "/reviews?token=hidden".parse().unwrap(),
        headers: HeaderMap::new(),
        body: body.to_vec().into(),
        accepted_in: None,
    }
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    (tokio::time::timeout(Duration::from_secs(30), waiting).await).unwrap();
}

#[test]
fn a_sealed_request_comes_back_exactly_and_only_as_itself() {
    let (key, id) = (SealingKey::new(SECRET, "the key").unwrap(), Id(7));
    let mut sent = parcel("a", &[0, 255, 10]);
    for value in [&b"caf\xe9"[..], b"second"] {
        (sent.headers).append("cookie", HeaderValue::from_bytes(value).unwrap());
    }
    let (record, sealed) = key.pack(id, &sent).unwrap();
    let back = key.unseal(&record, sealed.clone()).unwrap();
    assert_eq!(
        (back.target, back.headers, back.body),
        (sent.target, sent.headers, sent.body)
    );
    assert_eq!(key.unseal_label(&record).unwrap(), "POST /reviews");

    let moved = DeferredRecord {
        route: "b".into(),
        ..record.clone()
    };
    assert!(key.unseal(&moved, sealed.clone()).is_err());
    assert!(key.unseal(&record, sealed[1..].to_vec()).is_err());
    let other = SealingKey::new(&SECRET.to_uppercase(), "the key").unwrap();
    assert!(other.unseal(&record, sealed).is_err());
}

/// Route `a` is never admitted. On `b`, a body names the status that it gets.
struct Scripted(Rc<RefCell<Vec<String>>>);

impl Courier for Scripted {
    type Call = ();

    fn is_idempotent(&self, _route: &str) -> bool {
        false
    }

    async fn connect(&self, route: &str) -> Result<(), Hold> {
        if route == "a" {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn send(&self, (): (), parcel: Parcel) -> DeliveryResult {
        let status = StatusCode::from_bytes(&parcel.body).unwrap();
        self.0.borrow_mut().push(status.as_str().into());
        tokio::task::yield_now().await;
        DeliveryResult::Answered(status)
    }
}

#[tokio::test]
async fn neither_a_stuck_route_nor_a_stuck_request_holds_up_the_others() {
    let folder = TempDir::new().unwrap();
    let queue = open(&folder, &policy("")).await;
    for (route, body) in [("a", "200"), ("b", "503"), ("b", "201"), ("b", "202")] {
        queue.defer(parcel(route, body.as_bytes())).await.unwrap();
    }
    let (sent, stop) = (Rc::default(), CancellationToken::new());
    let deliver = queue
        .clone()
        .deliver(Scripted(Rc::clone(&sent)), stop.clone());
    let watch = async {
        until(async || sent.borrow().len() >= 4).await;
        stop.cancel();
    };
    LocalSet::new()
        .run_until(async { tokio::join!(deliver, watch) })
        .await;
    assert_eq!(sent.borrow()[..4], ["503", "201", "202", "503"]);
    assert_eq!(queue.list(None, Some(false), 0, 10).await.unwrap().total, 2);
}

async fn depths(store: &StoreHandle, expire_before: i64) -> Vec<Depth> {
    let held = Vec::new();
    match store
        .ask(Op::Survey {
            held,
            expire_before,
        })
        .await
    {
        StoreReply::Surveyed(depths, _) => depths,
        other => panic!("{other:?}"),
    }
}

/// What a store should hold, in the plainest form: the line, the claims and the dead list.
#[derive(Default)]
struct Model {
    line: std::collections::VecDeque<Id>,
    sending: Vec<(DeliveryClaim, Id)>,
    dead: Vec<Id>,
}

impl Model {
    async fn step(&mut self, queue: &DeferredQueue, random: &mut fastrand::Rng) {
        let store = queue.main.get().unwrap();
        match random.u8(..10) {
            0..3 => (self.line).push_back(queue.defer(parcel("b", b"body")).await.unwrap()),
            3..6 => {
                let claim = queue.new_claim("b");
                match (
                    store
                        .ask(Op::Claim {
                            claim: claim.clone(),
                        })
                        .await,
                    self.line.pop_front(),
                ) {
                    (StoreReply::Claimed(record, _), Some(id)) if record.id == id => {
                        self.sending.push((claim, id));
                    }
                    (StoreReply::Absent, None) => {}
                    other => panic!("{other:?}"),
                }
            }
            6..8 if !self.sending.is_empty() => self.settle(store, random).await,
            kind => {
                let sending = self.sending.iter().map(|(_, id)| id);
                let all: Vec<_> = self
                    .line
                    .iter()
                    .chain(sending)
                    .chain(&self.dead)
                    .copied()
                    .collect();
                let id = random.choice(all).unwrap_or(Id(0));
                let (was_dead, was_waiting) = (self.dead.contains(&id), self.line.contains(&id));
                self.dead.retain(|it| *it != id);
                let (op, applies) = if kind == 9 {
                    self.line.retain(|it| *it != id);
                    (Op::Drop { id }, was_dead || was_waiting)
                } else {
                    self.line.extend(was_dead.then_some(id));
                    (
                        Op::Revive {
                            id,
                            now: timestamp().as_millisecond(),
                        },
                        was_dead,
                    )
                };
                assert_eq!(matches!(store.ask(op).await, StoreReply::Done), applies);
            }
        }
    }

    async fn settle(&mut self, store: &StoreHandle, random: &mut fastrand::Rng) {
        let (claim, id) = self.sending.remove(random.usize(..self.sending.len()));
        let verdict = match random.u8(..3) {
            0 => Settlement::Delivered { id },
            1 => {
                self.line.push_back(id);
                Settlement::Again {
                    note: "再试".into(),
                }
            }
            _ => {
                self.dead.push(id);
                verdict::unknown("no answer", false)
            }
        };
        for first in [true, false] {
            let (claim, verdict) = (claim.clone(), verdict.clone());
            let reply = store.ask(Op::Settle { claim, verdict }).await;
            assert_eq!(matches!(reply, StoreReply::Done), first, "{reply:?}");
        }
    }
}

async fn follows_the_model(queue: &DeferredQueue) {
    let (mut model, mut random) = (Model::default(), fastrand::Rng::with_seed(11));
    let store = queue.main.get().unwrap();
    for _ in 0..200 {
        model.step(queue, &mut random).await;
        let depth = depths(store, 0).await.pop().unwrap_or_default();
        let expected = [model.line.len(), model.sending.len(), model.dead.len()];
        assert_eq!(
            [depth.waiting, depth.sending, depth.dead],
            expected.map(|it| it as u64)
        );
    }
    while !model.sending.is_empty() {
        model.settle(store, &mut random).await;
    }
    let later = timestamp().as_millisecond() + 1000;
    assert_eq!(
        depths(store, later).await[0].expired,
        model.line.len() as u64
    );
    let all = Selection {
        all: true,
        ..Selection::default()
    };
    let dropped = queue.review(Action::Drop, &all, "ops").await.unwrap().done;
    assert_eq!(dropped, (model.line.len() + model.dead.len()) as u64);
    assert_eq!(depths(store, 0).await, []);
}

async fn keeps_room_for_other_routes(queue: &DeferredQueue) {
    let fill = async |route| {
        let mut count = 0;
        while queue.defer(parcel(route, &[0; 9000])).await.is_ok() {
            count += 1;
        }
        count
    };
    assert_eq!((fill("a").await, fill("b").await), (18, 2));
    let status = queue.report(timestamp()).unwrap();
    assert!(status.bytes <= status.max_bytes && status.error.unwrap().contains("full"));
}

#[tokio::test]
async fn the_embedded_store_keeps_its_contract() {
    let folder = TempDir::new().unwrap();
    let queue = open(&folder, &policy("deferred: { max_size: 200kB }")).await;
    follows_the_model(&queue).await;
    keeps_room_for_other_routes(&queue).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_shared_store_keeps_the_same_contract() {
    let folder = TempDir::new().unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let _redis = tokio::process::Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
        .args(["--appendonly", "yes", "--appendfsync", "always"])
        .current_dir(&folder)
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let more =
        format!("deferred: {{ max_size: 200kB }}\ncluster: {{ redis: 'redis://{address}' }}");
    let queue = open(&folder, &policy(&more)).await;
    until(async || queue.list(None, None, 0, 1).await.is_ok()).await;
    follows_the_model(&queue).await;
    keeps_room_for_other_routes(&queue).await;
}
