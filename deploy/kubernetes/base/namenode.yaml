apiVersion: v1
kind: Service
metadata: { name: namenode }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: namenode }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: namenode }
spec:
  serviceName: namenode
  replicas: 1
  selector:
    matchLabels: { app: namenode }
  template:
    metadata:
      labels: { app: namenode }
    spec:
      containers:
        - name: howdah
          image: howdah
          args: [hdfs, namenode, --dir, /data/namenode]
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          readinessProbe:
            exec: &health
              command: [howdah, health, "127.0.0.1:8020"]
          livenessProbe:
            exec: *health
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
