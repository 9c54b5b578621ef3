# One Tempo process that keeps its traces inside its container.
server:
  http_listen_port: 3200

distributor:
  receivers:
    otlp:
      protocols:
        http:
          endpoint: 0.0.0.0:4318 # The default is localhost, which other containers cannot reach.

storage:
  trace:
    backend: local
    local: { path: /var/tempo/blocks }
    wal: { path: /var/tempo/wal }

usage_report:
  reporting_enabled: false
