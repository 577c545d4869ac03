# The fields that both pairs of masters share.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: every }
spec:
  replicas: 2
  podManagementPolicy: Parallel # Either pod must be able to start while the other is down.
  template:
    spec:
      containers:
        - name: howdah
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
      volumes:
        - name: configuration
          secret: null
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: { name: configuration }
              - secret:
                  name: etcd-client
                  items:
                    - { key: ca.pem, path: etcd/ca.pem }
                    - { key: client.pem, path: etcd/client.pem }
                    - { key: client-key.pem, path: etcd/client-key.pem }
