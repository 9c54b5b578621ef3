# Traffic as production has it: catch-all routes, streams, caches, and services that refuse.

a-flood-works-in-the-body:
  pools: { web: { workers: 48 } }
  routes:
    pay: { ms: 30, rps: 150 }
    page: { priority: low, ms: 90, rps: 120, stream: true }
  phases: [{ seconds: 10 }, { seconds: 20, rps: { page: 1500 } }]
  expect:
    - { served: [pay], during: [0, 30], min: 0.999 }
    - { slowdown: [pay], during: [13, 30], max: 1.4 }
    - { goodput: web, during: [13, 30], min: 0.9 }

slow-uploads-hold-twenty-threads:
  pools: &small { web: { workers: 20 } }
  routes:
    pay: { ms: 30, rps: 60 }
    photos: { priority: low, ms: 30, upload_ms: 5000, blocking: true, patience: 30 }
  phases: &slow-clients [{ seconds: 10 }, { seconds: 60, rps: { photos: 10 } }]
  expect: &held-to-what-fits
    - { served: [pay], during: [25, 70], min: 0.999 }
    - { prompt: [pay], during: [25, 70], min: 0.97 }
    - { served: [photos], during: [25, 60], min: 0.1 }
    - { core_over_capacity: web, during: [0, 70], max: 0 }

slow-downloads-hold-twenty-threads:
  pools: *small
  routes:
    pay: { ms: 30, rps: 60 }
    photos: { priority: low, ms: 30, download_ms: 5000, blocking: true, patience: 30 }
  phases: *slow-clients
  expect: *held-to-what-fits

a-full-service-answers-503:
  pools: { web: { workers: 36, queue: 6 } }
  routes:
    pay: { ms: 30, rps: 150 }
    list: { priority: low, ms: 70, rps: 120 }
  phases: [{ seconds: 10 }, { seconds: 25, rps: { list: 1400 } }]
  expect:
    - { served: [pay], during: [13, 35], min: 0.98 }
    - { goodput: web, during: [13, 35], min: 0.8 }
    - { breaker_open: [list], during: [13, 35], max: 0 }

one-endpoint-of-a-catch-all-hangs:
  pools: &web { web: { workers: 60 } }
  routes: &catch-all
    pay: { ms: 30, rps: 120 }
    rest: { priority: normal, ms: 40, rps: 150 }
    stock: { under: rest, ms: 25, rps: 100 }
    invoices: { under: rest, ms: 60, rps: 20 }
  phases: [{ seconds: 10 }, { seconds: 25, ms: { invoices: 20000 } }]
  expect:
    - { served: [pay], during: [0, 35], min: 0.999 }
    - { served: [rest, stock], during: [10, 35], min: 0.995 }

one-url-of-a-catch-all-fails:
  pools: *web
  routes:
    pay: { ms: 30, rps: 120 }
    rest: { priority: normal, ms: 40, rps: 10 }
    broken: { under: rest, ms: 10, rps: 20, callers: 1 }
  phases: [{ seconds: 10 }, { seconds: 30, errors: { broken: 1 } }]
  expect:
    - { served: [rest], during: [0, 40], min: 1 }
    - { breaker_open: [broken], during: [22, 40], min: 0.8 }

a-cache-cools-with-room-to-spare:
  pools: { web: { workers: 120 } }
  routes:
    pay: { ms: 30, rps: 120 }
    item: { priority: normal, ms: 2, rps: 500, slow_mode: [0.05, 120] }
  phases: [{ seconds: 12 }, { seconds: 20, slow_mode: { item: [0.5, 120] } }]
  expect:
    - { served: [pay, item], during: [0, 32], min: 0.999 }

a-flood-of-quick-denials-ends:
  pools: *web
  routes:
    pay: { ms: 30, rps: 120 }
    account: { priority: normal, ms: 70, rps: 150 }
  phases:
    - { seconds: 8 }
    - { seconds: 15, rps: { account: 2000 }, ms: { account: 1 }, slow_mode: { account: [0.075, 70] } }
    - { seconds: 15 }
  expect:
    - { served: [pay, account], during: [0, 38], min: 0.999 }

the-bank-is-slow-and-nothing-queues:
  pools: { web: { workers: 400 } }
  routes:
    pay: { ms: 100, rps: 80 }
    basket: { priority: high, ms: 40, rps: 200 }
  phases: [{ seconds: 10 }, { seconds: 25, ms: { pay: 1500 } }]
  patience: 10
  expect:
    - { served: [pay, basket], during: [0, 35], min: 0.999 }
    - { core_over_capacity: web, during: [0, 35], max: 0 }

search-floods-its-own-index:
  pools: { web: { workers: 300 }, index: { workers: 12 } }
  upstreams: { shop: [web] }
  routes:
    pay: { ms: 30, rps: 120 }
    search: { priority: normal, ms: 50, rps: 100, pool: index }
    reviews: { priority: low, ms: 40, rps: 100 }
  phases: [{ seconds: 10 }, { seconds: 20, rps: { search: 900 } }]
  expect:
    - { served: [pay], during: [0, 30], min: 1 }
    - { served: [reviews], during: [12, 30], min: 0.98 }
    - { goodput: index, during: [14, 30], min: 0.85 }

the-shop-shrinks-while-slow-exports-are-shed:
  pools: { exports: { workers: 10 }, shop: { workers: 60 } }
  routes:
    pay: { upstream: shop, ms: 30, rps: 150 }
    browse: { upstream: shop, priority: normal, ms: 50, rps: 650 }
    export: { upstream: exports, priority: low, ms: 1500, rps: 4, patience: 20 }
  phases:
    - { seconds: 25 }
    - { seconds: 20, rps: { export: 30 } }
    - { seconds: 30, rps: { export: 30 }, workers: { shop: 20 } }
  expect:
    - { served: [pay], during: [0, 75], min: 0.999 }
    - { slowdown: [pay], during: [49, 75], max: 1.5 }
    - { goodput: shop, during: [49, 75], min: 0.85 }

idle-streams-from-the-start:
  pools: { web: { workers: 20 }, idle: { workers: 100000 } }
  upstreams: { shop: [web] }
  routes:
    pay: { ms: 30, rps: 100 }
    events: { priority: low, ms: 30000, sigma: 0.2, rps: 100, pool: idle, stream: true, patience: 90 }
    polls: { priority: low, ms: 20, slow_mode: [0.6, 25000], sigma: 0.2, rps: 60, pool: idle, patience: 90 }
  phases: [{ seconds: 60 }]
  expect:
    - { served: [pay], during: [0, 60], min: 1 }
    - { served: [events, polls], during: [0, 60], min: 1 }
