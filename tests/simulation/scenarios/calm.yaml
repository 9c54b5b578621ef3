# Trouble that shedding cannot help, and things that only look like trouble.

just-slower:
  pools: { shop: { workers: 300 } }
  routes: &shop
    pay: { ms: 25, rps: 150 }
    browse: { priority: high, ms: 40, rps: 150 }
    recommend: { priority: low, ms: 100, rps: 50 }
  phases:
    - { seconds: 8 }
    - { seconds: 22, ms: { pay: 100, browse: 160, recommend: 400 } }
  patience: 3
  expect:
    - { served: [browse, recommend], during: [8, 30], min: 0.8 }
    - { served: [browse, recommend], during: [18, 30], min: 0.99 }
    - { core_over_capacity: shop, during: [0, 30], max: 0 }

only-core-is-slower:
  pools: { shop: { workers: 300 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - { seconds: 22, ms: { pay: 100 } }
  expect:
    - { served: [browse, recommend], during: [16, 30], min: 0.99 }

one-route-is-slower:
  pools: { shop: { workers: 300 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - { seconds: 22, ms: { browse: 400 } }
  expect:
    - { served: [recommend], during: [8, 30], min: 0.97 }
    - { served: [browse], during: [18, 30], min: 0.99 }

one-route-takes-seconds-for-good:
  pools: { shop: { workers: 300 } }
  routes:
    pay: { ms: 50, rps: 30 }
    report: { priority: low, ms: 100, rps: 10 }
  phases:
    - { seconds: 10 }
    - { seconds: 190, ms: { report: 2000 } }
  patience: 30
  expect:
    - { served: [report], during: [150, 200], min: 0.99 }

a-lone-route-is-slower:
  pools: { shop: { workers: 300 } }
  routes:
    browse: { priority: normal, ms: 40, rps: 200 }
  phases:
    - { seconds: 8 }
    - { seconds: 22, ms: { browse: 200 } }
  expect:
    - { served: [browse], during: [18, 30], min: 0.99 }

slower-behind-three-replicas:
  replicas: 3
  pools: { shop: { workers: 300 } }
  routes: *shop
  phases:
    - { seconds: 8 }
    - { seconds: 27, ms: { pay: 60, browse: 100, recommend: 250 } }
  expect:
    - { served: [browse, recommend], during: [22, 35], min: 0.99 }

traffic-grows-tenfold-within-capacity:
  pools: { shop: { workers: 400 } }
  routes:
    pay: { ms: 25, rps: 50 }
    report: { priority: low, ms: 400, rps: 30 }
  phases:
    - { seconds: 10 }
    - { seconds: 10, rps: { pay: 500, report: 300 } }
  patience: 5
  expect:
    - { served: [report], during: [0, 20], min: 0.999 }

machine-stalls:
  stall_every: 2
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases: [{ seconds: 40 }]
  expect:
    - { served: [pay, browse, recommend], during: [0, 40], min: 0.999 }

benchmark-of-64-connections:
  stall_every: 1
  pools: { echo: { workers: 1 } }
  routes:
    pay: { ms: 0.1, rps: 10 }
    get: { priority: low, ms: 0.1 }
  phases:
    - { seconds: 2, clients: { get: 1 } }
    - { seconds: 8, clients: { get: 64 } }
  expect:
    - { served: [get], during: [0, 10], min: 1 }
    - { goodput: echo, during: [3, 10], min: 0.65 }

near-idle:
  pools: { shop: { workers: 8 } }
  routes:
    pay: { ms: 30, rps: 0.5, sigma: 1 }
    report: { priority: low, ms: 300, rps: 0.2, sigma: 1.2 }
  phases: [{ seconds: 600 }]
  patience: 60
  expect:
    - { served: [report], during: [0, 600], min: 1 }

a-slow-mode:
  pools: { shop: { workers: 200 } }
  routes:
    pay: { ms: 25, rps: 100 }
    search: { priority: normal, ms: 5, rps: 200, slow_mode: [0.03, 2000] }
  phases:
    - { seconds: 20 }
    - { seconds: 10, rps: { search: 600 } }
  patience: 10
  expect:
    - { served: [search], during: [0, 30], min: 0.999 }

fast-errors:
  no_breakers: true
  pools: { shop: { workers: 40 } }
  routes: *shop
  phases:
    - { seconds: 5 }
    - { seconds: 20, errors: { pay: 0.9, browse: 0.9 } }
    - { seconds: 5 }
  expect:
    - { baseline_ms: pay, during: [24, 25], min: 21, max: 26 }
    - { served: [browse, recommend], during: [25, 30], min: 1 }

slow-uploads:
  pools: { shop: { workers: 40 } }
  routes:
    pay: { ms: 25, rps: 150 }
    photo: { priority: low, ms: 40, rps: 20, upload_ms: 4000 }
  phases:
    - { seconds: 10 }
    - { seconds: 10, rps: { photo: 200 } }
  patience: 10
  expect:
    - { served: [photo], during: [0, 20], min: 1 }
    - { baseline_ms: photo, during: [19, 20], max: 45 }

long-polls-of-which-half-have-news:
  pools: { shop: { workers: 2000 } }
  routes:
    pay: { ms: 25, rps: 50 }
    poll: { priority: normal, ms: 20, rps: 8, slow_mode: [0.5, 25000] }
  phases: [{ seconds: 400 }]
  patience: 100
  expect:
    - { served: [poll], during: [200, 400], min: 0.999 }
