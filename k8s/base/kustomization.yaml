apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: corelane

resources:
  - namespace.yaml
  - deployment.yaml
  - services.yaml
  - scaling.yaml
  - network-policy.yaml
  - valkey.yaml

configMapGenerator:
  - name: corelane-policy
    files: [policy.yaml]
    # With a hash in its name, each edit would replace the pods. Without one, they reload in place.
    options: { disableNameSuffixHash: true }
  - name: corelane-valkey
    files: [valkey.conf]
    options:
      labels: { app.kubernetes.io/name: corelane-valkey }
