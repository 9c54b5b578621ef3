# The services of compose.yaml. The dashboards pick theirs by variable, so any others will do.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 2s # The scrape interval, from which Grafana derives $__rate_interval.
  - name: Jaeger
    uid: jaeger
    type: jaeger
    access: proxy
    url: http://jaeger:16686
  - name: Tempo
    uid: tempo
    type: tempo
    access: proxy
    url: http://tempo:3200
