# yaml-language-server: $schema=policy.schema.json
#
# gRPC and WebSocket share the one port with everything else. A gRPC method is a path.

upstreams:
  ledger: { servers: ["http://127.0.0.1:50051"], protocol: http2 }
  chat: { servers: ["http://127.0.0.1:3000"] }

routes:
  charge:
    match: { path: /shop.Ledger/Charge }
    upstream: ledger
    class: core
    timeout: 3s # passed on as grpc-timeout, unless the caller's is shorter
  ledger: # every other method, streams included; a refusal is UNAVAILABLE
    match: { path: /shop.Ledger/** }
    upstream: ledger
    class: auxiliary
    failure: { grpc: [UNAVAILABLE, INTERNAL, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED] }
  chat: # an upgrade needs no setting
    match: { path: /chat }
    upstream: chat
    class: auxiliary
    priority: low

limits: { tunnels: 5000, idle_tunnel: 10m }
