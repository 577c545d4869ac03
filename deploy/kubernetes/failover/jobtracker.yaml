apiVersion: apps/v1
kind: StatefulSet
metadata: { name: jobtracker }
spec:
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: { app: jobtracker }
      containers:
        - name: howdah
          args: [mapred, jobtracker, --dir, /data/jobtracker, --advertise, $(POD_NAME).jobtracker]
