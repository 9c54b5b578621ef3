# yaml-language-server: $schema=policy.schema.json
#
# TLS for clients and operators, and TLS or mTLS to upstreams. Supply the PEM files: paths start at
# this policy's folder, and a file is read again when it changes.

listen: 0.0.0.0:8443
tls: { cert: certs/gateway.pem, key: certs/gateway.key }

admin:
  tls: { cert: certs/gateway.pem, key: certs/gateway.key }

upstreams:
  payments:
    servers: ["https://payments.internal:8443"]
    tls:
      ca: certs/ca.pem # a private authority
      cert: certs/client.pem # with `key`, identifies the gateway
      key: certs/client.key
  reviews:
    servers: ["https://reviews.example"] # verified against the system's authorities
    host: reviews.example # in place of the client's Host

routes:
  pay: { match: { path: /pay/** }, upstream: payments, class: core }
  reviews: { match: { path: /reviews/** }, upstream: reviews, class: auxiliary }
