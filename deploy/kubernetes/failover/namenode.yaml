apiVersion: apps/v1
kind: StatefulSet
metadata: { name: namenode }
spec:
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: { app: namenode }
      containers:
        - name: howdah
          args: [hdfs, namenode, --dir, /data/namenode, --advertise, $(POD_NAME).namenode]
