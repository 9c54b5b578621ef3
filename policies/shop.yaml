# yaml-language-server: $schema=policy.schema.json
#
# The policy that `corelane demo` runs. It says what matters and what to answer instead. It gives
# no capacity, threshold or rate: the gateway learns those.

caller: { header: x-customer } # the demo's customers all have one address

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] } # one pool of workers serves every route
  lite: { servers: ["http://127.0.0.1:3001"] } # a small service that knows only the bestsellers

routes:
  # Core requests are always forwarded, at once.
  pay:
    match: { path: /pay, methods: [POST] }
    upstream: shop
    class: core
  risk:
    match: { path: /risk/decision, methods: [POST] }
    upstream: shop
    class: core

  # Auxiliary requests make way for them: low first, then normal, then high.
  intelligence:
    match: { path: /risk/intelligence, methods: [GET] }
    upstream: shop
    class: auxiliary
    priority: high
    fallback:
      - static: { body: '{"reputation":"unknown"}' }
  coupons:
    match: { path: /coupons, methods: [GET] }
    upstream: shop
    class: auxiliary
    priority: high
    fallback:
      - static: { body: '{"coupons":[]}' }
  recommend:
    match: { path: "/recommend/{customer}", methods: [GET] }
    upstream: shop
    class: auxiliary
    priority: normal
    switch: recommendations
    fallback: # tried in order
      - cached: {} # this customer's last answer
      - upstream: { name: lite, path: /bestsellers }
      - static: { body: '{"items":[]}' }
  reviews:
    match: { path: /reviews, methods: [POST] }
    upstream: shop
    class: auxiliary
    priority: low
    fallback:
      - defer: {} # 202 now, delivered when there is room
  export:
    match: { path: /reports/export, methods: [GET] }
    upstream: shop
    class: auxiliary
    priority: low
    fallback:
      - static: { status: 503, body: "Reports are paused while the shop is busy." }

# The sale-day plan, for `corelane level`. Each level includes those above it.
levels:
  - { name: busy, disable: [export, recommendations] }
  - { name: critical, disable: [reviews, coupons] }
