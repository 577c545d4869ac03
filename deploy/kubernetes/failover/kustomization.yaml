# howdah init deploy/kubernetes/failover/cluster \
#   --namenode namenode-0.namenode,namenode-1.namenode \
#   --jobtracker jobtracker-0.jobtracker,jobtracker-1.jobtracker \
#   --etcd https://etcd-0.etcd:2379,https://etcd-1.etcd:2379,https://etcd-2.etcd:2379
# kubectl apply -k deploy/kubernetes/failover
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: howdah
resources: [../base, etcd.yaml, disruption-budgets.yaml]
images:
  - { name: howdah, newName: howdah, newTag: latest } # Name the image in your registry here.
  - { name: etcd, newName: gcr.io/etcd-development/etcd, newTag: v3.6.16 }
secretGenerator:
  - name: configuration
    files: [cluster/core-site.xml, cluster/credentials.pem]
  - name: etcd-client
    files: [cluster/etcd/ca.pem, cluster/etcd/client.pem, cluster/etcd/client-key.pem]
  - name: etcd-members
    files:
      - cluster/etcd/ca.pem
      - etcd-0.pem=cluster/etcd/member-1.pem
      - etcd-0-key.pem=cluster/etcd/member-1-key.pem
      - etcd-1.pem=cluster/etcd/member-2.pem
      - etcd-1-key.pem=cluster/etcd/member-2-key.pem
      - etcd-2.pem=cluster/etcd/member-3.pem
      - etcd-2-key.pem=cluster/etcd/member-3-key.pem
patches:
  - { path: master.yaml, target: { kind: StatefulSet, name: namenode|jobtracker } }
  - { path: namenode.yaml }
  - { path: jobtracker.yaml }
