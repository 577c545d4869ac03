# howdah init deploy/kubernetes/cluster --namenode namenode --jobtracker jobtracker
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: howdah
resources: [base]
images:
  - { name: howdah, newName: howdah, newTag: latest } # Name the image in your registry here.
secretGenerator:
  - name: configuration
    files: [cluster/core-site.xml, cluster/credentials.pem]
