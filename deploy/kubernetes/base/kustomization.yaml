# The daemons, without the Secret `configuration`. Apply .. or ../failover, which generate it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, namenode.yaml, jobtracker.yaml, worker.yaml, web.yaml]
patches:
  - { path: pod.yaml, target: { kind: StatefulSet } }
