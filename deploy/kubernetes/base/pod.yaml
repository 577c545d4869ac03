# The fields that all pods share. Kubernetes' gRPC probes cannot use TLS, so these run a command.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: every }
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: howdah
          imagePullPolicy: IfNotPresent
          env:
            - { name: HADOOP_CONF_DIR, value: /etc/howdah }
          volumeMounts:
            - { name: configuration, mountPath: /etc/howdah, readOnly: true }
            - { name: data, mountPath: /data }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          readinessProbe: { periodSeconds: 10, timeoutSeconds: 10 }
          livenessProbe: { initialDelaySeconds: 120, periodSeconds: 30, timeoutSeconds: 15 }
      volumes:
        - name: configuration
          secret: { secretName: configuration, defaultMode: 288 } # 0440
