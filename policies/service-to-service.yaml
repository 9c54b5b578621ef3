# yaml-language-server: $schema=policy.schema.json
#
# A core service calls its own dependencies through the gateway. The order service is given
# http://GATEWAY:8081/coupons as the coupon service's address. When coupons hang, it gets "no
# coupons" within 300 ms, then at once, and orders go on. Coupons come back with no restart.
#
# Any client that reaches a gateway can call all its routes, so keep this one off the internet.

listen: 127.0.0.1:8081

upstreams:
  orders: { servers: ["http://127.0.0.1:3000"] }
  coupons: { servers: ["http://127.0.0.1:3001"] }
  stock: { servers: ["http://127.0.0.1:3002"] }

routes:
  orders:
    match: { path: /orders/** }
    upstream: orders
    class: core
    timeout: 3s
  stock: # an order cannot do without it, so it is core too
    match: { path: /stock/** }
    upstream: stock
    strip_prefix: /stock
    class: core
    timeout: 1s
  coupons:
    match: { path: /coupons/** }
    upstream: coupons
    strip_prefix: /coupons
    class: auxiliary
    timeout: 300ms # well inside the order's own
    fallback:
      - static: { body: '{"coupons":[]}' }
