# yaml-language-server: $schema=policy.schema.json
# Payments are always forwarded. Everything else makes way for them when the shop slows down.
upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }
routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  rest: { match: { path: /** }, upstream: shop, class: auxiliary }
