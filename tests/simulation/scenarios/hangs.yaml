# One auxiliary route hangs, and would take every thread that it shares with a core route.

hang-on-ten-workers:
  pools: { centre: { workers: 10 } }
  routes:
    risk: { ms: 20, rps: 60 }
    intel: { priority: normal, ms: 50, rps: 20, sigma: 0.2 }
    profile: { priority: normal, ms: 30, rps: 20 }
  phases: &hang
    - { seconds: 8 }
    - { seconds: 14, ms: { intel: 8000 } }
    - { seconds: 18 }
  patience: 3
  expect:
    - { served: [risk], during: [0, 40], min: 0.999 }
    - { slowdown: [risk], during: [8, 22], max: 1.6 }
    - { served: [profile], during: [8, 22], min: 0.95 }
    - { served: [intel], during: [36, 40], min: 0.99 }

hang-on-twenty-workers:
  pools: { centre: { workers: 20 } }
  routes: &centre
    risk: { ms: 20, rps: 150 }
    intel: { priority: normal, ms: 50, rps: 50 }
    profile: { priority: normal, ms: 30, rps: 60 }
  phases: *hang
  patience: 3
  expect: &unnoticed
    - { served: [risk], during: [0, 40], min: 0.999 }
    - { slowdown: [risk], during: [8, 22], max: 1.35 }
    - { served: [profile], during: [8, 22], min: 0.95 }
    - { served: [intel], during: [36, 40], min: 0.99 }

hang-on-thirty-busy-workers:
  pools: { centre: { workers: 30 } }
  routes:
    risk: { ms: 20, rps: 300 }
    intel: { priority: high, ms: 50, rps: 100, sigma: 0.2 }
    profile: { priority: low, ms: 30, rps: 200 }
  phases: *hang
  patience: 1
  expect: *unnoticed

hang-on-a-shared-database:
  pools: { database: { workers: 20 } }
  upstreams: { risk: [database], intel: [database] }
  routes:
    risk: { upstream: risk, ms: 20, rps: 150 }
    profile: { upstream: risk, priority: normal, ms: 30, rps: 60 }
    intel: { upstream: intel, priority: normal, ms: 50, rps: 50 }
  phases: *hang
  patience: 3
  expect: *unnoticed

hang-behind-three-replicas:
  replicas: 3
  pools: { centre: { workers: 30 } }
  routes: *centre
  phases: *hang
  patience: 3
  expect: *unnoticed

hang-for-five-minutes:
  pools: { centre: { workers: 20 } }
  routes:
    risk: { ms: 50, rps: 40 }
    intel: { priority: normal, ms: 100, rps: 20 }
  phases:
    - { seconds: 10 }
    - { seconds: 300, ms: { intel: 20000 } }
    - { seconds: 50 }
  patience: 30
  expect:
    - { served: [risk], during: [0, 360], min: 1 }
    - { slowdown: [risk], during: [10, 310], max: 1.3 }
    - { served: [intel], during: [350, 360], min: 0.99 }

a-third-of-the-calls-hang:
  pools: { centre: { workers: 24 } }
  routes: *centre
  phases:
    - { seconds: 8 }
    - { seconds: 14, slow_mode: { intel: [0.3, 8000] } }
    - { seconds: 18 }
  patience: 3
  expect: *unnoticed

ten-times-slower-on-a-small-pool:
  pools: { centre: { workers: 20 } }
  routes: *centre
  phases:
    - { seconds: 8 }
    - { seconds: 22, ms: { intel: 500 } }
    - { seconds: 10 }
  expect:
    - { served: [risk], during: [0, 40], min: 0.999 }
    - { slowdown: [risk], during: [8, 30], max: 1.8 }
    - { served: [profile], during: [8, 30], min: 0.95 }
    - { served: [intel], during: [12, 30], min: 0.2 }
    - { served: [intel], during: [33, 40], min: 0.99 }

hang-during-a-surge:
  pools: { centre: { workers: 40 } }
  routes:
    risk: { ms: 20, rps: 200 }
    intel: { priority: high, ms: 50, rps: 50 }
    profile: { priority: low, ms: 80, rps: 100 }
  phases:
    - { seconds: 8 }
    - { seconds: 6, rps: { profile: 900 } }
    - { seconds: 16, rps: { profile: 900 }, ms: { intel: 8000 } }
  patience: 3
  expect:
    - { served: [risk], during: [0, 30], min: 1 }
    - { slowdown: [risk], during: [14, 30], max: 1.5 }
    - { served: [profile], during: [14, 30], min: 0.3 }

started-while-a-third-of-the-calls-hang:
  pools: { centre: { workers: 100 } }
  routes: *centre
  phases: [{ seconds: 90, slow_mode: { intel: [0.3, 8000] } }]
  patience: 10
  expect:
    - { served: [risk], during: [0, 90], min: 1 }
    - { slowdown: [risk], during: [0, 90], max: 1.2 }

started-while-every-call-hangs:
  pools: { centre: { workers: 100 } }
  routes: &hung-from-the-start
    risk: { ms: 20, rps: 150 }
    intel: { priority: normal, ms: 50, rps: 100 }
    profile: { priority: normal, ms: 30, rps: 60 }
  phases: &hang-at-the-start
    - { seconds: 120, ms: { intel: 8000 } }
    - { seconds: 30 }
  patience: 10
  expect:
    - { served: [risk], during: [0, 150], min: 1 }
    - { slowdown: [risk], during: [10, 120], max: 1.5 }
    - { served: [profile], during: [20, 120], min: 0.95 }
    - { served: [intel], during: [140, 150], min: 0.99 }

# The calls that got through in the first second take most of a minute to clear.
started-while-every-call-hangs-on-twenty-workers:
  pools: { centre: { workers: 20 } }
  routes: *hung-from-the-start
  phases: *hang-at-the-start
  patience: 3
  expect:
    - { served: [risk], during: [60, 150], min: 0.999 }
    - { slowdown: [risk], during: [60, 120], max: 1.5 }
    - { served: [profile], during: [60, 120], min: 0.95 }
    - { served: [intel], during: [140, 150], min: 0.99 }
