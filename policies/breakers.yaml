# yaml-language-server: $schema=policy.schema.json
#
# Every route has a breaker with safe settings. Write your own when you know the numbers;
# `corelane replay` shows what they would have done to recorded calls.

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }

routes:
  pay:
    match: { path: /pay/** }
    upstream: shop
    class: core # its breakers report and never refuse
    timeout: 3s
  coupons:
    match: { path: /coupons/** }
    upstream: shop
    class: auxiliary
    timeout: 4s # near slow_call, since a hung call counts only when it ends
    failure:
      statuses: [5xx, 429]
      headers: { x-result: error } # this service reports errors with a 200
    breakers: # independent: any open one refuses
      - window: 20 calls
        min_calls: 20
        error_ratio: 50%
        slow_call: 2s
        slow_ratio: 80%
        open_for: 15s
        probes: 3
      - { window: 60s, error_count: 100, open_for: 30s }
    fallback:
      - static: { body: '{"coupons":[]}' }
  images:
    match: { path: /images/** }
    upstream: shop
    class: auxiliary
    breakers: [] # none
