# yaml-language-server: $schema=policy.schema.json
#
# Fixed caps on requests in flight, for a limit that you know, such as a connection pool's.

upstreams:
  shop:
    servers: ["http://127.0.0.1:3000"]
    bulkhead: { max_in_flight: 200 } # core requests count towards it, and are never held by it

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  export:
    match: { path: /reports/export }
    upstream: shop
    class: auxiliary
    timeout: 2m
    bulkhead: { max_in_flight: 2 } # a semaphore: the third export gets 503 at once
  search:
    match: { path: /search }
    upstream: shop
    class: auxiliary
    bulkhead: { max_in_flight: 50, queue: 20, max_wait: 100ms } # a short queue absorbs bursts
    fallback:
      - cached: {}
