# The base, scraped by the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: corelane
resources: [../../base]
components: [../../components/service-monitor]
