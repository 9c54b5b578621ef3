# yaml-language-server: $schema=policy.schema.json
#
# A first week in production. Rules decide and report, and let everything through: `corelane status`
# and the metrics show what would have been refused.

mode: shadow

logs:
  calls: calls.csv # for `corelane replay` and `corelane tune`

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  browse: { match: { path: /** }, upstream: shop, class: auxiliary }
  export:
    match: { path: /reports/export }
    upstream: shop
    class: auxiliary
    priority: low
    mode: enforce # routes can go live one at a time
