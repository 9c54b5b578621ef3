apiVersion: v1
kind: Service
metadata:
  name: corelane
  labels: { app.kubernetes.io/name: corelane }
spec:
  selector: { app.kubernetes.io/name: corelane }
  ports:
    - { name: http, port: 80, targetPort: http }
---
# Apart from the Service above, so that making that one a LoadBalancer does not publish this port.
apiVersion: v1
kind: Service
metadata:
  name: corelane-admin
  labels: { app.kubernetes.io/name: corelane, app.kubernetes.io/component: admin }
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: corelane }
  ports:
    - { name: admin, port: 9901, targetPort: admin }
