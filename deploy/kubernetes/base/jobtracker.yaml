apiVersion: v1
kind: Service
metadata: { name: jobtracker }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: jobtracker }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: jobtracker }
spec:
  serviceName: jobtracker
  replicas: 1
  selector:
    matchLabels: { app: jobtracker }
  template:
    metadata:
      labels: { app: jobtracker }
    spec:
      containers:
        - name: howdah
          image: howdah
          args: [mapred, jobtracker, --dir, /data/jobtracker]
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          readinessProbe:
            exec: &health
              command: [howdah, health, "127.0.0.1:8021"]
          livenessProbe:
            exec: *health
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
