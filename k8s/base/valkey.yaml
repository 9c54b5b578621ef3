# One server is enough for traffic to be safe: while it is away, replicas keep the last known
# switches, and `defer` passes to the next fallback.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: corelane-valkey
  labels: { app.kubernetes.io/name: corelane-valkey }
spec:
  serviceName: corelane-valkey
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: corelane-valkey }
  template:
    metadata:
      labels: { app.kubernetes.io/name: corelane-valkey }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:9.1
          command: [valkey-server]
          args: [/etc/valkey/valkey.conf, --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: corelane, key: redis-password }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: redis }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/valkey, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: corelane-valkey }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 8Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: corelane-valkey
  labels: { app.kubernetes.io/name: corelane-valkey }
spec:
  selector: { app.kubernetes.io/name: corelane-valkey }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: corelane-valkey
  labels: { app.kubernetes.io/name: corelane-valkey }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: corelane-valkey }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - { port: 6379 }
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: corelane }
