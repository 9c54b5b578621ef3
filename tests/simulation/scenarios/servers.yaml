# One server of three goes bad, and the other two have room for everything.

one-answers-nothing-and-comes-back:
  pools: &three { a: { workers: 30 }, b: { workers: 30 }, c: { workers: 30 } }
  upstreams: &shop { shop: [a, b, c] }
  routes: &mixed
    pay: { ms: 25, rps: 150 }
    list: { priority: low, ms: 50, rps: 500 }
  phases: [{ seconds: 10 }, { seconds: 15, workers: { c: 0 } }, { seconds: 25 }]
  expect:
    - { served: [pay], during: [12, 50], min: 1 }
    - { served: [list], during: [12, 50], min: 0.995 }
    - { goodput: c, during: [45, 50], min: 0.25 }

one-is-twenty-times-slower:
  pools: *three
  upstreams: *shop
  routes: *mixed
  phases: [{ seconds: 10 }, { seconds: 25, slow: { c: 20 } }]
  expect:
    - { prompt: [pay], during: [13, 35], min: 1 }
    - { served: [list], during: [12, 35], min: 0.995 }

all-traffic-is-core:
  pools: *three
  upstreams: *shop
  routes: { pay: { ms: 25, rps: 600 } }
  phases: [{ seconds: 10 }, { seconds: 20, workers: { c: 0 } }, { seconds: 20 }]
  expect:
    - { served: [pay], during: [12, 50], min: 1 }
    - { goodput: c, during: [45, 50], min: 0.1 }

all-are-slower:
  pools: *three
  upstreams: *shop
  routes: *mixed
  phases: [{ seconds: 10 }, { seconds: 25, slow: { a: 2, b: 2, c: 2 } }]
  expect:
    - { served: [pay], during: [0, 35], min: 1 }
    - { served: [list], during: [14, 35], min: 0.99 }
    - { goodput: c, during: [15, 35], min: 0.5 }
