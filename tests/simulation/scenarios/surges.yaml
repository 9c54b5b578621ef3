# More auxiliary traffic than a service can take.

# The surge that docs/overload.md plots: from 45% of capacity to four times it, and back.
surge:
  pools: { shop: { workers: 40 } }
  routes: &shop
    pay: { ms: 25, rps: 200 }
    browse: { priority: high, ms: 40, rps: 200 }
    recommend: { priority: low, ms: 100, rps: 50 }
  phases:
    - { seconds: 10 }
    - { seconds: 20, rps: { recommend: 1470 } }
    - { seconds: 10 }
  expect:
    - { served: [pay], during: [0, 40], min: 1 }
    - { slowdown: [pay], during: [12, 30], max: 1.35 }
    - { goodput: shop, during: [12, 30], min: 0.93 }
    - { served: [browse], during: [12, 30], min: 0.99 }
    - { served_each_second: [recommend], during: [12, 30], min: 0.07 }
    - { served: [browse, recommend], during: [31, 40], min: 0.999 }
    - { core_over_capacity: shop, during: [0, 40], max: 0 }

four-workers:
  pools: { shop: { workers: 4 } }
  routes:
    pay: { ms: 20, rps: 40 }
    recommend: { priority: low, ms: 40, rps: 25 }
  phases:
    - { seconds: 10 }
    - { seconds: 40, rps: { recommend: 300 } }
  expect:
    - { served: [pay], during: [0, 50], min: 1 }
    - { slowdown: [pay], during: [13, 50], max: 1.9 }
    - { goodput: shop, during: [13, 50], min: 0.85 }

thousand-workers:
  pools: { shop: { workers: 1000 } }
  routes:
    pay: { ms: 200, rps: 800 }
    recommend: { priority: low, ms: 500, rps: 600 }
  phases:
    - { seconds: 8 }
    - { seconds: 22, rps: { recommend: 5000 } }
  patience: 5
  expect:
    - { served: [pay], during: [0, 30], min: 1 }
    - { slowdown: [pay], during: [14, 30], max: 1.25 }
    - { goodput: shop, during: [14, 30], min: 0.9 }

one-millisecond:
  pools: { shop: { workers: 4 } }
  routes:
    pay: { ms: 1, rps: 800 }
    recommend: { priority: low, ms: 1, rps: 1000 }
  phases:
    - { seconds: 3 }
    - { seconds: 8, rps: { recommend: 8000 } }
  expect:
    - { served: [pay], during: [0, 11], min: 1 }
    - { slowdown: [pay], during: [5, 11], max: 2.2 }
    - { goodput: shop, during: [5, 11], min: 0.85 }

one-second:
  pools: { shop: { workers: 64 } }
  routes:
    pay: { ms: 1000, rps: 12 }
    recommend: { priority: low, ms: 1000, rps: 20 }
  phases:
    - { seconds: 20 }
    - { seconds: 120, rps: { recommend: 200 } }
    - { seconds: 20 }
  patience: 15
  expect:
    - { served: [pay], during: [0, 160], min: 1 }
    - { slowdown: [pay], during: [35, 140], max: 1.35 }
    - { goodput: shop, during: [35, 140], min: 0.9 }
    - { served: [recommend], during: [145, 160], min: 0.99 }

four-workers-of-one-second:
  pools: { shop: { workers: 4 } }
  routes:
    pay: { ms: 1000, rps: 0.8 }
    recommend: { priority: low, ms: 1000, rps: 1 }
  phases:
    - { seconds: 120 }
    - { seconds: 600, rps: { recommend: 10 } }
  patience: 30
  expect:
    - { served: [pay], during: [0, 720], min: 0.99 }
    - { slowdown: [pay], during: [180, 720], max: 2.2 }
    - { goodput: shop, during: [180, 720], min: 0.8 }

ramp:
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases:
    - { seconds: 5 }
    - { seconds: 90, ramp: true, rps: { recommend: 600 } }
  expect:
    - { served: [pay, browse], during: [0, 95], min: 0.995 }
    - { served: [recommend], during: [0, 30], min: 0.999 }
    - { slowdown: [pay], during: [50, 95], max: 1.35 }
    - { goodput: shop, during: [50, 95], min: 0.93 }

# Users who wait for their answers join one by one, so the queue grows too slowly to notice.
creeping-queue:
  pools: { shop: { workers: 10 } }
  routes:
    pay: { ms: 100, rps: 15 }
    recommend: { priority: low, ms: 100 }
  phases:
    - { seconds: 30, clients: { recommend: 4 } }
    - { seconds: 600, ramp: true, clients: { recommend: 60 } }
  patience: 5
  expect:
    - { slowdown: [pay], during: [400, 630], max: 1.6 }
    - { goodput: shop, during: [400, 630], min: 0.9 }

bursts:
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - &burst { seconds: 1, rps: { recommend: 2000 } }
    - &lull { seconds: 3 }
    - *burst
    - *lull
    - *burst
    - *lull
    - *burst
    - *lull
  expect:
    - { served: [pay], during: [0, 24], min: 1 }
    - { slowdown: [pay], during: [11, 24], max: 1.6 }
    - { served: [browse], during: [11, 24], min: 0.99 }
    - { served: [recommend], during: [22, 24], min: 0.99 }

retry-storm:
  pools: { shop: { workers: 40 } }
  routes:
    pay: { ms: 25, rps: 200, retries: 3 }
    recommend: { priority: low, ms: 100, rps: 150, retries: 3 }
  phases:
    - { seconds: 8 }
    - { seconds: 14, rps: { recommend: 800 } }
    - { seconds: 8 }
  patience: 1
  expect:
    - { served: [pay], during: [0, 30], min: 1 }
    - { slowdown: [pay], during: [10, 22], max: 1.35 }
    - { goodput: shop, during: [10, 22], min: 0.92 }
    - { served: [recommend], during: [25, 30], min: 0.99 }

ten-replicas:
  replicas: 10
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases:
    - { seconds: 10 }
    - { seconds: 40, rps: { recommend: 1000 } }
  expect:
    - { served: [pay], during: [0, 50], min: 0.999 }
    - { slowdown: [pay], during: [15, 50], max: 1.6 }
    - { goodput: shop, during: [15, 50], min: 0.92 }
    - { served: [browse], during: [15, 50], min: 0.95 }

an-hour:
  pools: { shop: { workers: 16 } }
  routes:
    pay: { ms: 200, rps: 15 }
    recommend: { priority: low, ms: 400, rps: 10 }
  phases:
    - { seconds: 30 }
    - { seconds: 3600, rps: { recommend: 60 } }
  patience: 10
  expect:
    - { slowdown: [pay], during: [60, 660], max: 1.4 }
    - { slowdown: [pay], during: [3030, 3630], max: 1.4 }
    - { goodput: shop, during: [3030, 3630], min: 0.92 }
    - { baseline_ms: pay, during: [3620, 3630], min: 150, max: 220 }

started-under-overload:
  pools: { shop: { workers: 40, shared_cpu: true } }
  routes: *shop
  phases:
    - { seconds: 30, rps: { recommend: 900 } }
  expect:
    - { served: [pay], during: [3, 30], min: 1 }
    - { slowdown: [pay], during: [12, 30], max: 1.4 }
    - { goodput: shop, during: [12, 30], min: 0.9 }

# Normal gives way only once low is gone, and high keeps all that it asks for.
priorities:
  pools: { shop: { workers: 40 } }
  routes:
    pay: { ms: 25, rps: 200 }
    browse: { priority: high, ms: 40, rps: 200 }
    search: { priority: normal, ms: 50, rps: 100 }
    recommend: { priority: low, ms: 50, rps: 100 }
  phases:
    - { seconds: 8 }
    - { seconds: 12, rps: { recommend: 900 } }
    - { seconds: 12, rps: { recommend: 900, search: 1100 } }
  expect:
    - { served: [browse, search], during: [10, 20], min: 0.99 }
    - { served: [recommend], during: [10, 19], min: 0.42, max: 0.55 }
    - { served: [browse], during: [21, 32], min: 0.99 }
    - { served: [search], during: [21, 31], min: 0.42, max: 0.55 }
    - { served: [recommend], during: [21, 31], max: 0.02 }

flood-beside-an-equal:
  pools: { shop: { workers: 40 } }
  routes:
    pay: { ms: 25, rps: 200 }
    search: { priority: normal, ms: 40, rps: 100 }
    recommend: { priority: normal, ms: 100, rps: 50 }
  phases:
    - { seconds: 8 }
    - { seconds: 12, rps: { recommend: 1500 } }
  expect:
    - { served: [search], during: [10, 20], min: 0.99 }

heavy-tails:
  pools: { shop: { workers: 40 } }
  routes:
    pay: { ms: 25, rps: 200, sigma: 1 }
    recommend: { priority: low, ms: 10, rps: 200, slow_mode: [0.2, 200] }
  phases:
    - { seconds: 10 }
    - { seconds: 25, rps: { recommend: 2000 } }
  patience: 3
  expect:
    - { served: [pay], during: [0, 35], min: 1 }
    - { served: [recommend], during: [0, 9], min: 1 }
    - { slowdown: [pay], during: [13, 35], max: 1.3 }
    - { goodput: shop, during: [13, 35], min: 0.9 }

wall-clock-steps:
  pools: { shop: { workers: 40 } }
  routes: *shop
  stall_every: 20
  phases:
    - { seconds: 8 }
    - { seconds: 7, rps: &flood { recommend: 800 } }
    - { seconds: 7, rps: *flood, wall_offset: 3600.5 }
    - { seconds: 7, rps: *flood, wall_offset: -86400 }
  expect:
    - { served: [pay, browse], during: [10, 29], min: 0.995 }
    - { goodput: shop, during: [10, 29], min: 0.92 }

short-uploads:
  pools: { shop: { workers: 40 } }
  routes:
    pay: { ms: 25, rps: 200 }
    review: { priority: low, ms: 100, rps: 100, upload_ms: 5 }
  phases:
    - { seconds: 8 }
    - { seconds: 14, rps: { review: 1200 } }
  expect:
    - { slowdown: [pay], during: [10, 22], max: 1.4 }
    - { goodput: shop, during: [10, 22], min: 0.92 }

# Another route's shed load lands on a small service that has never seen it.
flooded-fallback:
  pools: { lite: { workers: 16 } }
  routes:
    pay: { ms: 20, rps: 100 }
    recommend: { priority: low, ms: 50, path: fallback }
  phases:
    - { seconds: 8 }
    - { seconds: 17, rps: { recommend: 2000 } }
  expect:
    - { served: [pay], during: [0, 25], min: 1 }
    - { slowdown: [pay], during: [8, 10], max: 5 }
    - { slowdown: [pay], during: [13, 25], max: 1.5 }
    - { goodput: lite, during: [13, 25], min: 0.9 }

shadow:
  shadow: true
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - { seconds: 10, rps: { recommend: 540 } }
    - { seconds: 22 }
  patience: 30
  expect:
    - { served: [browse, recommend], during: [0, 40], min: 1 }
    - { would_shed: [recommend], during: [10, 18], min: 0.35, max: 0.65 }
    - { would_shed: [browse], during: [10, 18], max: 0.02 }
    - { would_shed: [browse, recommend], during: [34, 40], max: 0.001 }
    - { baseline_ms: pay, during: [17, 18], min: 21, max: 26 }
    - { baseline_ms: pay, during: [39, 40], min: 21, max: 26 }

# The gateway starts behind a queue so long that every client gives up.
started-behind-a-backlog:
  pools: { shop: { workers: 40 } }
  routes:
    pay: { ms: 25 }
    recommend: { priority: low, ms: 100 }
    before: { ms: 100, path: bypass }
  phases:
    - { seconds: 1, rps: { before: 900 } }
    - { seconds: 34, rps: { pay: 200, recommend: 600 } }
  patience: 1
  expect:
    - { served: [pay], during: [8, 35], min: 0.999 }
    - { slowdown: [pay], during: [15, 35], max: 1.4 }
    - { goodput: shop, during: [15, 35], min: 0.9 }

quicker-in-the-middle-of-a-surge:
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - { seconds: 7, rps: { recommend: 1300 } }
    - { seconds: 30, rps: { recommend: 1300 }, ms: { pay: 12, browse: 20, recommend: 50 } }
  expect:
    - { slowdown: [pay], during: [30, 45], max: 1.4 }
    - { goodput: shop, during: [30, 45], min: 0.9 }

slower-in-the-middle-of-a-surge:
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - { seconds: 7, rps: { recommend: 900 } }
    - { seconds: 35, rps: { recommend: 900 }, ms: { pay: 50, browse: 80, recommend: 200 } }
  expect:
    - { served: [browse], during: [22, 50], min: 0.93 }
    - { slowdown: [pay], during: [30, 50], max: 1.4 }
    - { goodput: shop, during: [30, 50], min: 0.9 }
