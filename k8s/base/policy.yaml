# yaml-language-server: $schema=../../policies/policy.schema.json
#
# Replace this with your own. The Deployment sets the ports, workers, state folder, drain times and
# Redis address through its environment, which overrides this file.

upstreams:
  # A headless Service (`clusterIP: None`), so that the gateway sees each pod and can avoid a sick one.
  # Give it `publishNotReadyAddresses: true`, so that the name stays when overload makes every pod
  # unready. docs/kubernetes.md has the manifest.
  shop:
    servers: ["http://shop-pods.default.svc.cluster.local:8080"]
    # Such a Service also lists pods that are starting or stopping. Name their readiness path.
    health: /ready

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  browse: { match: { path: /** }, upstream: shop, class: auxiliary }
  recommend:
    match: { path: /recommend/** }
    upstream: shop
    class: auxiliary
    priority: low
    fallback:
      - cached: {}
      - static: { body: '{"items":[]}' }
  reviews:
    match: { path: /reviews, methods: [POST] }
    upstream: shop
    class: auxiliary
    priority: low
    fallback:
      - defer: {}

levels:
  - { name: busy, disable: [recommend] }
  - { name: critical, disable: [reviews] }
