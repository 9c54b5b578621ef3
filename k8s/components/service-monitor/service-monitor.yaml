# For the Prometheus Operator. Label Prometheus's namespace corelane-admin=allowed.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: corelane
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: { app.kubernetes.io/name: corelane, app.kubernetes.io/component: admin }
  endpoints:
    - { port: admin, path: /metrics, interval: 15s }
