# Anyone may reach the traffic port. The admin port, whose /metrics needs no token, is only for
# namespaces labelled corelane-admin=allowed. Probes and `kubectl port-forward` are not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: corelane
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: corelane }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - { port: 8080 }
    - ports:
        - { port: 9901 }
      from:
        - namespaceSelector:
            matchLabels: { corelane-admin: allowed }
