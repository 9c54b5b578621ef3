# Signals with a maximum. The services have room, so nothing else sheds.

rps-ceiling:
  system: { rps: 500 }
  pools: &roomy { shop: { workers: 200 } }
  routes: &shop
    pay: { ms: 20, rps: 100 }
    browse: { priority: high, ms: 40, rps: 200 }
    recommend: { priority: low, ms: 40, rps: 50 }
  phases: &rush
    - { seconds: 5 }
    - { seconds: 20, rps: { recommend: 800 } }
    - { seconds: 8 }
  expect:
    - &untouched { served: [recommend], during: [0, 4], min: 1 }
    - &spared { served: [pay, browse], during: [10, 25], min: 0.99 }
    - { served: [recommend], during: [7, 25], min: 0.22, max: 0.28 }
    - &released { served: [recommend], during: [28, 33], min: 0.99 }

in-flight-ceiling:
  system: { in_flight: 30 }
  pools: *roomy
  routes: *shop
  phases: *rush
  expect:
    - *untouched
    - *spared
    - { goodput: shop, during: [7, 25], min: 0.08, max: 0.15 }
    - *released

rt-ceiling:
  system: { rt: 0.05 }
  pools: *roomy
  routes:
    <<: *shop
    recommend: { priority: low, ms: 100, rps: 20 }
  phases: *rush
  expect:
    - *untouched
    - { served: [pay, browse], during: [10, 25], min: 0.97 }
    - { served: [recommend], during: [10, 25], min: 0.07, max: 0.17 }
    - *released

cpu-ceiling:
  system: { cpu: 0.5 }
  pools: { shop: { workers: 50, hosts_gateway: true } }
  routes: *shop
  phases: *rush
  expect:
    - *untouched
    - *spared
    - { goodput: shop, during: [10, 25], min: 0.45, max: 0.55 }
    - { served_each_second: [recommend], during: [10, 25], min: 0.25 }
    - *released

load-ceiling:
  system: { load: 0.5 }
  pools: { shop: { workers: 20, hosts_gateway: true } }
  routes:
    pay: { ms: 200, rps: 10 }
    recommend: { priority: low, ms: 400, rps: 35 }
  phases: [{ seconds: 300 }]
  patience: 5
  expect:
    - { goodput: shop, during: [120, 300], min: 0.5, max: 0.6 }
    - { served_each_second: [recommend], during: [120, 299], min: 0.25 }

reported-utilization:
  pools: { shop: { workers: 44, reports: true, shared_cpu: true } }
  routes: *shop
  phases: *rush
  expect:
    - *untouched
    - *spared
    - { goodput: shop, during: [12, 25], min: 0.8, max: 0.92 }
    - { served_each_second: [recommend], during: [10, 25], min: 0.6 }
    - *released
