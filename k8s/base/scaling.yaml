apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: corelane
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: corelane }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
  behavior:
    # Slowly, since a sale comes in waves and a new replica has baselines to learn.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: corelane
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: corelane }
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
