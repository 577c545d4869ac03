apiVersion: v1
kind: Service
metadata: { name: worker }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: worker }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: worker }
spec:
  serviceName: worker
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: worker }
  template:
    metadata:
      labels: { app: worker }
    spec:
      # Block placement treats each pod as a machine, so schedule the pods on different nodes.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: worker }
      containers:
        - name: howdah
          image: howdah
          args: [howdah, worker, --pool, /data]
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2" } # The slot count is derived from this limit.
          readinessProbe:
            exec: &health
              command: [howdah, health, "127.0.0.1:9866", "127.0.0.1:13562"]
          livenessProbe:
            exec: *health
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
