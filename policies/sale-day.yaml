# yaml-language-server: $schema=policy.schema.json
#
# Several replicas with a plan. One command reaches them all, and fails if one has not obeyed:
#
#   corelane level busy --dry-run
#   corelane level busy --for 2h --reason "midnight sale"
#
# Give every replica the same CORELANE_ADMIN_TOKEN, CORELANE_DEFERRED_KEY and
# CORELANE_REDIS_PASSWORD. Redis needs `appendonly yes`, `appendfsync always` and
# `maxmemory-policy noeviction`.

cluster: { redis: "redis://127.0.0.1:6379", name: shop }
shutdown: { delay: 10s, timeout: 30s } # keep serving until the load balancer has noticed

upstreams:
  shop: { servers: ["http://127.0.0.1:3000", "http://127.0.0.1:3001"] }

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  browse: { match: { path: /** }, upstream: shop, class: auxiliary, priority: high }
  recommend:
    match: { path: /recommend/** }
    upstream: shop
    class: auxiliary
    priority: low
    switch: suggestions # routes may share a switch
    fallback: &nothing
      - static: { body: '{"items":[]}' }
  also-bought:
    match: { path: "/products/{id}/also-bought" }
    upstream: shop
    class: auxiliary
    priority: low
    switch: suggestions
    fallback: *nothing
  reviews:
    match: { path: /reviews, methods: [POST] }
    upstream: shop
    class: auxiliary
    fallback:
      - defer: {} # kept in Redis, so any replica can deliver it
  export:
    match: { path: /reports/export }
    upstream: shop
    class: auxiliary
    priority: low
    rate_limit: { rate: 30/s, scope: cluster } # divided among the live replicas

levels: # mildest first; each includes those above it
  - { name: busy, disable: [export, suggestions] }
  - { name: critical, disable: [reviews] }
