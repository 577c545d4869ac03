# Draining nodes evicts one pod of each set at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: namenode }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: namenode }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: jobtracker }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: jobtracker }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: etcd }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: etcd }
