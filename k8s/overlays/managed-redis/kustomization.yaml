# The base with your own Redis or Valkey, whose URL is the Secret's `redis-url`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: corelane
resources: [../../base]

patches:
  - path: deployment.yaml
  - target: { labelSelector: app.kubernetes.io/name=corelane-valkey }
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata: { name: any }
