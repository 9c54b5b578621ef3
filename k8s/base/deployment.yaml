apiVersion: apps/v1
kind: Deployment
metadata:
  name: corelane
  labels: { app.kubernetes.io/name: corelane }
spec:
  # No `replicas`: the autoscaler owns it, and applying this file again must not reset it.
  selector:
    matchLabels: { app.kubernetes.io/name: corelane }
  minReadySeconds: 5
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: corelane }
    spec:
      # 10 s of delay and 30 s of drain, then time to flush events and traces.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: corelane }
          matchLabelKeys: [pod-template-hash]
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: corelane }
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: corelane
          # Build it from the Dockerfile, and name your registry under `images` in an overlay.
          image: corelane:0.1.0
          args: [run, /etc/corelane/policy.yaml]
          env:
            - { name: CORELANE__LISTEN, value: "0.0.0.0:8080" }
            - { name: CORELANE__ADMIN__LISTEN, value: "0.0.0.0:9901" }
            - { name: CORELANE__STATE_DIR, value: /var/lib/corelane }
            - { name: CORELANE__SHUTDOWN__DELAY, value: 10s }
            - { name: CORELANE__SHUTDOWN__TIMEOUT, value: 30s }
            # With no CPU limit, the default would be a worker for each of the node's cores.
            - { name: CORELANE__WORKERS, value: "2" }
            - { name: CORELANE__CLUSTER__REDIS, value: "redis://corelane-valkey:6379" }
            - name: CORELANE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: corelane, key: redis-password }
            - name: CORELANE_DEFERRED_KEY
              valueFrom:
                secretKeyRef: { name: corelane, key: deferred-key }
            - name: CORELANE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: corelane, key: admin-token }
            - name: CORELANE_ADMIN_READ_TOKEN
              valueFrom:
                secretKeyRef: { name: corelane, key: admin-read-token, optional: true }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9901 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            failureThreshold: 60
          # Neither probe depends on upstreams or Redis, and both are patient: losing a replica
          # during an overload would make it worse.
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: throttling would pause core requests along with the rest.
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # The whole volume: a file mounted with `subPath` is never updated.
            - { name: policy, mountPath: /etc/corelane, readOnly: true }
            - { name: state, mountPath: /var/lib/corelane }
      volumes:
        - name: policy
          configMap: { name: corelane-policy }
        # Only copies. Switches, events and deferred requests live in Redis.
        - name: state
          emptyDir: { sizeLimit: 512Mi }
