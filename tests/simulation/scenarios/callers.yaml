# Who is refused, when someone must be.

a-few-flood-what-many-use-lightly:
  pools: &web { web: { workers: 36 } }
  routes:
    pay: { ms: 30, rps: 120 }
    find: { priority: normal, ms: 50, rps: 250 }
    robots: { like: find, callers: 3 }
  phases: [{ seconds: 10 }, { seconds: 20, rps: { robots: 2000 } }]
  expect:
    - { served: [pay], during: [0, 30], min: 1 }
    - { served: [find], during: [12, 30], min: 0.98 }

too-many-start-a-checkout:
  pools: *web
  routes:
    basket: { priority: normal, ms: 45, rps: 80, then: address }
    address: { like: basket, then: delivery }
    delivery: { like: basket, then: pay }
    pay: { ms: 30 }
  phases: [{ seconds: 10 }, { seconds: 20, rps: { basket: 870 } }]
  expect:
    - { finished: basket, during: [14, 27], min: 0.95 }
    - { goodput: web, during: [14, 27], min: 0.88 }

payments-retry-after-a-stall:
  pools: *web
  routes: { pay: { ms: 120, rps: 140, retries: 3, queues: true } }
  phases: [{ seconds: 10 }, { seconds: 3, workers: { web: 0 } }, { seconds: 22 }]
  patience: 1.5
  expect:
    - { served: [pay], during: [23, 35], min: 0.99 }

two-flood-the-payment-route:
  pools: *web
  routes:
    pay: { ms: 90, rps: 100, queues: true }
    fraud: { like: pay, callers: 2 }
    find: { priority: high, ms: 50, rps: 100 }
  phases: [{ seconds: 10 }, { seconds: 20, rps: { fraud: 1000 } }]
  expect:
    - { served: [pay], during: [16, 30], min: 0.98 }
    - { core_over_capacity: web, during: [16, 30], min: 1 }

a-slow-bank-holds-no-payment-back:
  pools: { web: { workers: 400 } }
  routes: { pay: { ms: 100, rps: 80, queues: true } }
  phases: [{ seconds: 10 }, { seconds: 25, ms: { pay: 1500 } }]
  patience: 10
  expect:
    - { prompt: [pay], during: [0, 35], min: 1 }
