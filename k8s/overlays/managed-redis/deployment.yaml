apiVersion: apps/v1
kind: Deployment
metadata:
  name: corelane
spec:
  template:
    spec:
      containers:
        - name: corelane
          env:
            - name: CORELANE__CLUSTER__REDIS
              value: null
              valueFrom:
                secretKeyRef: { name: corelane, key: redis-url }
            # Used only if the URL holds no password.
            - name: CORELANE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { optional: true }
