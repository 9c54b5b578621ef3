# yaml-language-server: $schema=policy.schema.json
#
# A write that is refused is stored, encrypted, and answered with 202. It is delivered when the
# route is healthy again, with an Idempotency-Key. `corelane deferred list` shows what waits.

deferred:
  max_size: 1GiB # when it is full, the next fallback answers
  max_age: 24h # older requests go to the dead list
  rate: 50/s # the pace of delivery, for each route

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  reviews:
    match: { path: /reviews, methods: [POST] }
    upstream: shop
    class: auxiliary
    priority: low
    fallback:
      - defer: {} # only if the shop certainly has not seen the request
      - static: { status: 503, body: '{"error":"Please send your review again later."}' }
  points:
    match: { path: /loyalty/points, methods: [POST] }
    upstream: shop
    class: auxiliary
    idempotent: true # the service ignores repeats, so a request that timed out is deferred too
    fallback:
      - defer: {}
