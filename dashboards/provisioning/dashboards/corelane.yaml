# Loads dashboards/grafana, mounted at this path.
apiVersion: 1
providers:
  - name: corelane
    folder: corelane
    type: file
    options:
      path: /etc/corelane-dashboards
