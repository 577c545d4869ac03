apiVersion: v1
kind: Namespace
metadata:
  name: howdah
  labels: { pod-security.kubernetes.io/enforce: restricted }
