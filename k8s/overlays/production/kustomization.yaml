# Three or more larger replicas, with metrics and traces.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: corelane
resources: [../../base]
components:
  - ../../components/service-monitor
  - ../../components/tracing

patches:
  - target: { kind: HorizontalPodAutoscaler, name: corelane }
    patch: |
      - { op: replace, path: /spec/minReplicas, value: 3 }
      - { op: replace, path: /spec/maxReplicas, value: 30 }
  - target: { kind: Deployment, name: corelane }
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          requests: { cpu: "2", memory: 2Gi }
          limits: { memory: 2Gi }
