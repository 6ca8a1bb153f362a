# Starts a cluster of one node, as the root of a guest. Its state is new at each boot; only its images last.
set -euo pipefail
[ "$(hostname)" = cluster ] && [ -d /run/stockade ] || { echo "this is for the guest of scripts/test-cluster" >&2; exit 1; }
[ ! -e /run/cluster/ready ] || exit 0
unset {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY
PATH=/shares/files/tools/bin:$PATH
disk=/var/lib/docker # not on the overlay
mkdir -p /run/cluster /etc/cni/net.d && cd /run/cluster
rm -rf $disk/kubelet $disk/volumes
daemon() { setsid "$@" < /dev/null > "$(basename "$1").log" 2>&1 & }
await() { for _ in {1..300}; do "$@" &> /dev/null && return; sleep 2; done; tail ./*.log; exit 1; }

nft flush ruleset
modprobe -a veth dummy nf_conntrack
mount --make-rshared /
ip link add node type dummy && ip address add 10.99.0.1/24 dev node && ip link set node up && ip route replace default dev node
echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.98.0.0/16", "dataDir": "/run/cluster/ipam", "routes": [{"dst": "0.0.0.0/0"}]}}]}' \
  > /etc/cni/net.d/pods.conflist

cat > containerd.toml << END
version = 2
root = "$disk/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/stockade-guest:pause"
cni.bin_dir = "/usr/lib/cni"
END
daemon containerd --config containerd.toml
await ctr version
load() {
  [ "$(cat "$disk/$1" 2> /dev/null)" != "$3" ] || return 0
  echo "loading the $1 image"
  ctr -n k8s.io images import "$2" > /dev/null
  ctr -n k8s.io images tag --force "$(tar -xOf "$2" index.json | grep -o 'localhost/[^"]*')" "localhost/$1:test" > /dev/null
  echo "$3" > "$disk/$1"
}
# What holds a Pod's namespaces open.
mkdir -p pause/bin && cp /usr/bin/busybox pause
printf '#!/busybox sh\nexec /busybox sleep inf\n' | install /dev/stdin pause/bin/bash
tar -cf layer -C pause .
PYTHONPATH=/shares/src python3 -Bc 'from stockade.workspace.imaging import oci
with open("layer", "rb") as layer, open("pause.tar", "wb") as file: oci.write(layer, "pause", file)'
load pause pause.tar 1
load guest /shares/files/guest.tar "$(stat -c %Y /shares/files/guest.tar)"

echo "starting the control plane"
openssl genrsa -out accounts.key 2048
openssl rand -hex 16 > token
echo "$(cat token),admin,admin,system:masters" > tokens.csv
daemon etcd --data-dir etcd --unsafe-no-fsync --heartbeat-interval 1000 --election-timeout 5000
await curl -fs http://localhost:2379/health
daemon kube-apiserver --etcd-servers http://localhost:2379 --cert-dir . --advertise-address 10.99.0.1 \
  --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.97.0.0/24 \
  --service-account-issuer https://example.com --service-account-{signing-,}key-file=accounts.key \
  --kubelet-preferred-address-types InternalIP --disable-admission-plugins TaintNodesByCondition --profiling=false
api() { curl -fs --cacert apiserver.crt -H "Authorization: Bearer $(cat token)" "https://localhost:6443/$1"; }
await api readyz
cat > kubeconfig << END
{"apiVersion": "v1", "kind": "Config", "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
 "clusters": [{"name": "c", "cluster": {"server": "https://localhost:6443", "certificate-authority": "apiserver.crt"}}],
 "users": [{"name": "u", "user": {"token": "$(cat token)"}}]}
END
cat > kubelet.yaml << END
{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs",
 "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
 "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock", "runtimeRequestTimeout": "10m",
 "imageGCHighThresholdPercent": 100, "localStorageCapacityIsolation": false, "volumeStatsAggPeriod": "-1s"}
END
only=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
daemon kube-scheduler "${only[@]}"
daemon kube-controller-manager "${only[@]}" --controllers \
  "$(printf '%s-controller\n' persistentvolume-binder persistentvolume{,claim}-protection serviceaccount | paste -sd,)"
daemon kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir $disk/kubelet --cert-dir kubelet --node-ip 10.99.0.1 \
  --housekeeping-interval 1m
daemon python3 /shares/cluster/plugins.py
node_is_ready() { api api/v1/nodes | grep KubeletReady; }
await node_is_ready
kubelet --version
touch ready
