# yaml-language-server: $schema=policy.schema.json
#
# The last complete 200 to the same GET, for a request that is refused or fails. The cache answers
# nothing while the upstream does.

limits: { cache: 128MiB, cache_entry: 256KiB }

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  recommend:
    match: { path: /recommend/**, methods: [GET] }
    upstream: shop
    class: auxiliary
    fallback:
      # Authorization, Cookie and any header not known to be harmless keep callers apart.
      - cached: { max_age: 10m }
      - static: { body: '{"items":[]}' } # for a caller with nothing cached
  bestsellers:
    match: { path: /bestsellers, methods: [GET] }
    upstream: shop
    class: auxiliary
    fallback:
      # Only for an answer that is the same for everyone: one caller's copy then serves all.
      - cached: { max_age: 1h, shared: true }
