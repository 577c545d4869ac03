# Runs a one-node Kubernetes in a copy of this folder, as the first process of new namespaces.
hostname node
mkdir data
for folder in /run /var/lib /var/log data; do mount -t tmpfs none "$folder"; done
# The kubelet would change these for the whole machine, so it gets copies.
for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat "/proc/sys/$name" >"data/${name##*/}" && mount --bind "data/${name##*/}" "/proc/sys/$name"
done
mount --make-rshared /
ip link set lo up
# Without an address of its own, a bridge takes a new one when a pod leaves, and the rest lose DNS.
ip link add pods address 02:00:00:00:00:01 type bridge
ip address add 10.244.0.1/24 dev pods
ip link set pods up

openssl genrsa -out accounts.key 2048
echo "admin,admin,1,system:masters" >tokens.csv
start() { "$@" >"$1.log" 2>&1 & }
start containerd --config containerd.toml --root "$PWD/data/containerd"
start etcd --data-dir data/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
    --advertise-address 10.244.0.1 --service-cluster-ip-range 10.96.0.0/24 \
    --token-auth-file tokens.csv --kubelet-preferred-address-types InternalIP \
    --service-account-issuer test --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key
mkdir -p /run/cni && cp bridge.conflist /run/cni
until ctr version; do sleep 0.2; done
ctr --namespace k8s.io images import images.tar
until kubectl get --raw /readyz; do sleep 0.2; done
start kube-controller-manager --kubeconfig kubeconfig.yaml --leader-elect=false
start kube-scheduler --kubeconfig kubeconfig.yaml --leader-elect=false
start kubelet --kubeconfig kubeconfig.yaml --config kubelet.yaml --node-ip 10.244.0.1
start coredns
wait
