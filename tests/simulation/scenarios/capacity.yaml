# Capacity that shrinks, is shared, or is taken by traffic that cannot be shed.

workers-vanish:
  pools: { shop: { workers: 60 } }
  routes: &shop
    pay: { ms: 25, rps: 200 }
    browse: { priority: high, ms: 40, rps: 150 }
    recommend: { priority: low, ms: 100, rps: 300 }
  phases:
    - { seconds: 8 }
    - { seconds: 15, workers: { shop: 18 } }
    - { seconds: 8 }
  expect:
    - { served: [pay], during: [0, 31], min: 1 }
    - { slowdown: [pay], during: [11, 23], max: 1.5 }
    - { goodput: shop, during: [11, 23], min: 0.9 }
    - { served: [browse, recommend], during: [27, 31], min: 0.99 }

core-alone-is-too-much:
  pools: { shop: { workers: 30 } }
  routes: *shop
  phases:
    - { seconds: 6, rps: { recommend: 50 } }
    - { seconds: 12, rps: { pay: 1300 } }
    - { seconds: 22 }
  patience: 5
  expect:
    - { core_over_capacity: shop, during: [9, 18], min: 0.99 }
    - { core_over_capacity: shop, during: [23, 40], max: 0 }
    - { baseline_ms: pay, during: [19, 20], max: 28 }
    - { slowdown: [pay], during: [25, 40], max: 1.35 }
    - { goodput: shop, during: [25, 40], min: 0.9 }

too-few-workers-for-core:
  pools: { shop: { workers: 60 } }
  routes: *shop
  phases:
    - { seconds: 6 }
    - { seconds: 12, workers: { shop: 4 } }
    - { seconds: 14 }
  patience: 10
  expect:
    - { core_over_capacity: shop, during: [13, 18], min: 0.99 }
    - { baseline_ms: pay, during: [17, 18], max: 28 }
    - { served: [browse, recommend], during: [26, 32], min: 0.99 }

traffic-that-bypasses-the-gateway:
  pools: { shop: { workers: 60 } }
  routes:
    <<: *shop
    batch: { ms: 100, path: bypass }
  phases:
    - { seconds: 8 }
    - { seconds: 22, rps: { batch: 350 } }
  expect:
    - { slowdown: [pay], during: [11, 30], max: 1.7 }
    - { served: [browse], during: [11, 30], min: 0.95 }
    - { goodput: shop, during: [11, 30], min: 0.9 }

shared-database:
  pools: &two { database: { workers: 40 }, content: { workers: 60 } }
  upstreams: &services { payments: [database], reports: [database] }
  routes: &company
    pay: { upstream: payments, ms: 20, rps: 300 }
    history: { upstream: payments, priority: high, ms: 40, rps: 150 }
    report: { upstream: reports, priority: low, ms: 200, rps: 40 }
    banner: { upstream: content, priority: low, ms: 20, rps: 200 }
  phases:
    - { seconds: 8 }
    - { seconds: 22, rps: { report: 600, banner: 1200 } }
  expect:
    - { served: [pay], during: [0, 30], min: 1 }
    - { slowdown: [pay], during: [12, 30], max: 1.45 }
    - { goodput: database, during: [12, 30], min: 0.88 }
    - { served: [history], during: [12, 30], min: 0.97 }
    - { served: [banner], during: [12, 30], min: 0.99 }

shared-database-fills-slowly:
  pools: *two
  upstreams: *services
  routes: *company
  phases:
    - { seconds: 5 }
    - { seconds: 60, ramp: true, rps: { report: 250 } }
  expect:
    - { served: [pay, banner], during: [0, 65], min: 1 }
    - { slowdown: [pay], during: [45, 65], max: 1.45 }
    - { served: [history], during: [45, 65], min: 0.97 }

two-unrelated-surges:
  pools: { shop: { workers: 30 }, content: { workers: 30 } }
  routes:
    pay: { upstream: shop, ms: 25, rps: 200 }
    search: { upstream: shop, priority: normal, ms: 60, rps: 100 }
    banner: { upstream: content, priority: low, ms: 50, rps: 200 }
  phases:
    - { seconds: 8 }
    - { seconds: 27, rps: { search: 900, banner: 1200 } }
  expect:
    - { slowdown: [pay], during: [12, 35], max: 1.45 }
    - { goodput: shop, during: [12, 35], min: 0.92 }
    - { goodput: content, during: [12, 35], min: 0.8 }

core-overflows-beside-an-unrelated-rush:
  pools: { shop: { workers: 20 }, content: { workers: 60 } }
  routes:
    pay: { upstream: shop, ms: 25, rps: 200 }
    banner: { upstream: content, priority: low, ms: 50, rps: 100 }
  phases:
    - { seconds: 8 }
    - { seconds: 12, rps: { pay: 900, banner: 600 } }
  expect:
    - { served: [banner], during: [10, 20], min: 0.99 }

workers-vanish-behind-three-replicas:
  replicas: 3
  pools: { shop: { workers: 60 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - { seconds: 27, workers: { shop: 24 } }
  expect:
    - { served: [pay], during: [0, 35], min: 1 }
    - { slowdown: [pay], during: [12, 35], max: 1.5 }
    - { goodput: shop, during: [12, 35], min: 0.9 }

a-slow-bystander:
  pools: { shop: { workers: 30 }, content: { workers: 100 } }
  routes:
    pay: { upstream: shop, ms: 25, rps: 200 }
    search: { upstream: shop, priority: high, ms: 60, rps: 100 }
    export: { upstream: content, priority: low, ms: 400, rps: 60 }
  phases:
    - { seconds: 8 }
    - { seconds: 32, rps: { search: 900 } }
  patience: 5
  expect:
    - { served: [export], during: [0, 40], min: 0.999 }
