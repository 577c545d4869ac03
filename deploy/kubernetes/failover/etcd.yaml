apiVersion: v1
kind: Service
metadata: { name: etcd }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: etcd }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: etcd }
spec:
  serviceName: etcd
  replicas: 3
  podManagementPolicy: Parallel # No member is ready without a quorum.
  selector:
    matchLabels: { app: etcd }
  template:
    metadata:
      labels: { app: etcd }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: { app: etcd }
      containers:
        - name: etcd
          image: etcd
          imagePullPolicy: IfNotPresent
          command:
            - /usr/local/bin/etcd
            - --name=$(POD_NAME)
            - --data-dir=/data/etcd
            - --quota-backend-bytes=8589934592
            - --initial-cluster=etcd-0=https://etcd-0.etcd:2380,etcd-1=https://etcd-1.etcd:2380,etcd-2=https://etcd-2.etcd:2380
            - --initial-advertise-peer-urls=https://$(POD_NAME).etcd:2380
            - --advertise-client-urls=https://$(POD_NAME).etcd:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --client-cert-auth
            - --trusted-ca-file=/etc/etcd/ca.pem
            - --cert-file=/etc/etcd/$(POD_NAME).pem
            - --key-file=/etc/etcd/$(POD_NAME)-key.pem
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/etc/etcd/ca.pem
            - --peer-cert-file=/etc/etcd/$(POD_NAME).pem
            - --peer-key-file=/etc/etcd/$(POD_NAME)-key.pem
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
          volumeMounts:
            - { name: certificates, mountPath: /etc/etcd, readOnly: true }
            - { name: data, mountPath: /data }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # There is no liveness probe: /health fails without a quorum, which no restart restores.
          readinessProbe:
            httpGet: { path: /health, port: 2381 }
            timeoutSeconds: 10
      volumes:
        - name: certificates
          secret: { secretName: etcd-members, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
