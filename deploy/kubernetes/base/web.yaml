# It listens on the pod's loopback only: kubectl -n howdah port-forward web-0 50030 50070
apiVersion: v1
kind: Service
metadata: { name: web }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: web }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: web }
spec:
  serviceName: web
  replicas: 1
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
    spec:
      volumes:
        - { name: data, emptyDir: {} }
      containers:
        - name: howdah
          image: howdah
          args: [howdah, web]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          readinessProbe:
            exec: &health
              command: [python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:50030/healthz')"]
          livenessProbe:
            exec: *health
