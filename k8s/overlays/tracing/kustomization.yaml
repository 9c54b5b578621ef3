# The base, sending traces over OTLP.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: corelane
resources: [../../base]
components: [../../components/tracing]
