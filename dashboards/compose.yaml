# The demo, with Prometheus, Grafana and somewhere for its traces:
#
#   docker compose -f dashboards/compose.yaml up --build
#
# Traces go to Jaeger, or to Tempo with TRACES=tempo. The token and the password are
# public, so every port is published on loopback only.
name: corelane-demo

services:
  corelane:
    build: ..
    command: [demo]
    environment:
      CORELANE__LISTEN: 0.0.0.0:8080
      CORELANE__ADMIN__LISTEN: 0.0.0.0:9901
      CORELANE_ADMIN_TOKEN: a-token-for-the-demo-only
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://${TRACES:-jaeger}:4318/v1/traces
      OTEL_TRACES_SAMPLER: parentbased_traceidratio
      OTEL_TRACES_SAMPLER_ARG: "0.02"
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9901:9901"]
    depends_on: [jaeger, tempo]

  jaeger:
    # 2.21 is reported to drop HTTP endpoints that Grafana's data source calls.
    image: jaegertracing/jaeger:2.20.0
    ports: ["127.0.0.1:16686:16686"]

  tempo:
    image: grafana/tempo:2.10.7
    command: [-config.file=/etc/tempo.yaml]
    volumes: ["./tempo.yaml:/etc/tempo.yaml:ro"]

  prometheus:
    image: prom/prometheus:v3.14.0
    command: [--config.file=/etc/corelane/prometheus.yaml]
    volumes: ["./prometheus:/etc/corelane:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:13.2.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: corelane
    volumes:
      - ./provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana:/etc/corelane-dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
