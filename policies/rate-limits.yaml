# yaml-language-server: $schema=policy.schema.json
#
# Caps on the rate of requests. A caller over its limit gets 429 and Retry-After, never a fallback.

# Behind a load balancer, name it, or every client seems to have the balancer's address.
trusted_proxies: [10.0.0.0/8]

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  export:
    match: { path: /reports/export }
    upstream: shop
    class: auxiliary
    rate_limit: { rate: 5/s } # the whole route shares it
  search:
    match: { path: /search }
    upstream: shop
    class: auxiliary
    rate_limit: { rate: 10/s, burst: 30, per: client_ip }
  partners:
    match: { path: /api/** }
    upstream: shop
    class: auxiliary
    rate_limit: { rate: 100/s, per: { header: x-api-key } } # or query, or cookie
