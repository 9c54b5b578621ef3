# yaml-language-server: $schema=policy.schema.json
#
# A fixed answer for a request that is refused or fails. It always applies, so it goes last.

# Pages on these origins may read the gateway's own answers, and their preflights pass.
cors: { origins: ["https://shop.example"] }

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  coupons:
    match: { path: /coupons/** }
    upstream: shop
    class: auxiliary
    fallback:
      - static: { body: '{"coupons":[]}' } # 200, and JSON because the body is
  forum:
    match: { path: /forum/** }
    upstream: shop
    class: auxiliary
    priority: low
    fallback:
      - static: { status: 503, file: busy.html } # beside this policy, and reloaded with it
