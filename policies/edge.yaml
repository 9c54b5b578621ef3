# yaml-language-server: $schema=policy.schema.json
#
# At the edge: two domains on one port, and a canary that testers choose with a header or a cookie.
# Supply the PEM files: paths start at this policy's folder.

listen: 0.0.0.0:443
redirect_http: 0.0.0.0:80
tls: # chosen by the name that the client asks for; the first is the default
  - { cert: certs/shop.pem, key: certs/shop.key }
  - { cert: certs/blog.pem, key: certs/blog.key }

# Behind a TCP load balancer that sends the PROXY protocol:
# proxy_protocol: true
# trusted_proxies: [10.0.0.0/24]

request_headers: { remove: [x-user-id] } # the services trust it, so no client may send it
response_headers:
  set: { strict-transport-security: max-age=31536000 }
  remove: [server, x-powered-by]

upstreams:
  shop: { servers: ["http://127.0.0.1:3000"] }
  shop-canary: { servers: ["http://127.0.0.1:3001"] }
  blog: { servers: ["http://127.0.0.1:3002"] }

routes:
  checkout: # a longer path outranks the canary, so payments stay on the stable release
    match: { host: shop.example, path: [/checkout/**, "/orders/{id}:pay"] }
    upstream: shop
    class: core
    max_body: 1MiB
  shop:
    match: { host: shop.example, path: /** }
    upstream: shop
    class: auxiliary
    priority: high
    max_body: 10MiB
  canary-by-header: &canary
    match: { host: shop.example, path: /**, headers: { x-canary: 1 } }
    upstream: shop-canary
    class: auxiliary
    switch: canary # `corelane switch canary off` sends testers to the stable release
    max_body: 10MiB
    fallback: [upstream: { name: shop }]
  canary-by-cookie:
    <<: *canary
    match: { host: shop.example, path: /**, cookies: { canary: 1 } }
  blog:
    match: { host: blog.example, path: /** }
    upstream: blog
    class: auxiliary
    priority: low

  actuator: # a host outranks a path, so this lists the hosts that it must cover
    match: { host: [shop.example, blog.example], path: /actuator/** }
    respond: { status: 404 }
  www:
    match: { host: www.shop.example, path: /** }
    respond: { status: 301, headers: { location: "https://shop.example/" } }
  health: # for a load balancer, which asks by address
    match: { path: /healthz }
    respond: { body: ok }

expect:
  "POST https://shop.example/orders/7:pay": core
  "POST https://shop.example/checkout | cookie: canary=1": core
  "GET https://shop.example/orders/7": auxiliary
  "GET /actuator/env": respond
