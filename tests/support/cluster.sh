#!/bin/bash
# Usage: cluster.sh DIR up ROOTFS.tar SERVICES.tar. A real two-node Kubernetes cluster, in private namespaces with no route out.
#
# Prints the pid of its init when both nodes are Ready. It ends when stdin closes, and leaves only DIR/log.
# ROOTFS.tar becomes the image localhost/base:1 and the pause image, and with the Redis of SERVICES.tar,
# localhost/redis:1. A line written to DIR/data/nodeN.power boots a dead node again. Needs root, cgroup v1 and
# .ci/install-cluster. DIR is empty, and not under /run, /var/lib or /var/log.
#
# Network: control plane 10.77.0.1 on a bridge; node N is 10.77.0.(10+N), behind link vN; its pods are 10.244.N.0/24.
# There is no kube-proxy, no DNS and no NetworkPolicy enforcement.
set -euo pipefail

SELF=$(realpath "$0") D=$(realpath "$1") VERB=$2
shift 2
NODES=2
API=10.77.0.1
CONTROLLERS="cpu cpuacct cpuset memory devices freezer blkio pids"
export KUBECONFIG=$D/pki/admin.conf KUBECACHEDIR=$D/data/kubectl

die() { echo "cluster.sh: $*" >&2; exit 1; }

# await COMMAND...: retry quietly until COMMAND succeeds.
await() {
    local end=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $end ] || die "timed out on: $*"
        sleep 0.2
    done
}

# A new v1 cpuset group takes no process until it has CPUs and memory nodes.
make_cgroup() {
    mkdir "$1"
    if [ -e "$1/cpuset.cpus" ]; then
        cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
        cat "$1/../cpuset.mems" >"$1/cpuset.mems"
    fi
}

# identity NAME SUBJECT [IP]: a key, a certificate (client and server) and a kubeconfig.
identity() {
    local p=$D/pki/$1
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj "$2" \
        -CA "$D/pki/ca.crt" -CAkey "$D/pki/ca.key" -keyout "$p.key" -out "$p.crt" \
        -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:127.0.0.1${3:+,IP:$3}" 2>>"$D/log/openssl.log"
    cat >"$p.conf" <<EOF
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$API:6443", certificate-authority: $D/pki/ca.crt}}]
users: [{name: test, user: {client-certificate: $p.crt, client-key: $p.key}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
EOF
}

make_pki() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj /CN=test-ca \
        -addext keyUsage=keyCertSign -keyout "$D/pki/ca.key" -out "$D/pki/ca.crt" 2>>"$D/log/openssl.log"
    openssl ecparam -name prime256v1 -genkey -noout -out "$D/pki/sa.key"
    identity admin /O=system:masters/CN=admin
    identity ralph /CN=ralph
    identity apiserver /CN=apiserver $API
    for n in $(seq "$NODES"); do identity "node$n" "/O=system:nodes/CN=system:node:node$n" "10.77.0.$((10 + n))"; done
}

# Three images that share one layer, laid out as `docker save` would.
make_images() {
    local dir=$D/data/images sum redis arch
    mkdir "$dir"; ln -s "$ROOTFS" "$dir/layer.tar"
    sum=$(sha256sum "$ROOTFS" | cut -d' ' -f1) arch=$(dpkg --print-architecture)
    mkdir "$dir/redis"
    tar -C "$dir/redis" -xf "$SERVICES" --wildcards './usr/bin/redis-*' '*/libjemalloc.so*' '*/liblzf.so*' '*/libatomic.so*'
    tar -C "$dir/redis" -cf "$dir/redis.tar" usr
    redis=$(sha256sum "$dir/redis.tar" | cut -d' ' -f1)
    config() {    # its settings, and the digest of a second layer
        printf '{"architecture":"%s","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"%s]},
            "config":{"Env":["PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"],%s}}' \
            "$arch" "$sum" "${2:+,\"sha256:$2\"}" "$1"
    }
    config '"Entrypoint":["redis-server"],"WorkingDir":"/tmp"' "$redis" >"$dir/redis.json"
    config '"Cmd":["bash"]' >"$dir/base.json"
    config '"User":"65535:65535","Entrypoint":["bash","-c","while :; do sleep infinity & wait; done"]' \
        >"$dir/pause.json"    # bash reaps orphans, as the real pause does
    echo '[{"Config":"base.json","RepoTags":["localhost/base:1"],"Layers":["layer.tar"]},
           {"Config":"redis.json","RepoTags":["localhost/redis:1"],"Layers":["layer.tar","redis.tar"]},
           {"Config":"pause.json","RepoTags":["localhost/pause:1"],"Layers":["layer.tar"]}]' >"$dir/manifest.json"
}

# Make the machine-wide sysctls read-only. /proc/sys/net is per network namespace and stays writable.
protect_kernel() {
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    [ ! -w /proc/sys/kernel/panic ] || die "/proc/sys is still writable"
}

up() {
    ROOTFS=$(realpath -e "$1") SERVICES=$(realpath -e "$2") INIT=
    trap down EXIT
    mkdir -m 700 "$D/pki" "$D/data" "$D/log"
    make_pki
    make_images

    # One parent cgroup per controller, below the caller's own, so the caller's limits still apply.
    for c in $CONTROLLERS; do
        own=$(awk -F: -v c="$c" '$2 ~ "(^|,)" c "(,|$)" {print $3}' /proc/self/cgroup)
        make_cgroup "/sys/fs/cgroup/$c${own%/}/kube-$$"
        echo "/sys/fs/cgroup/$c${own%/}/kube-$$" >>"$D/cgroups"
    done

    env -i PATH="$PATH" HOME="$D/data" \
        setsid unshare --mount "$SELF" "$D" _enter </dev/null >"$D/log/cluster.log" 2>&1 &
    OUTER=$!
    await pgrep -P $OUTER -x tini
    INIT=$(pgrep -P $OUTER -x tini)
    echo "0 0 65536" >"/proc/$INIT/gid_map"
    echo "0 0 65536" >"/proc/$INIT/uid_map"

    await test -e "$D/data/api-ready"
    await inside kubectl get serviceaccount default
    for n in $(seq "$NODES"); do await node_ready "node$n"; done
    echo "$INIT"
    read -r _ || true
}

inside() { nsenter --target "$INIT" --net "$@"; }

node_ready() {
    [ "$(inside kubectl get node "$1" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}')" = True ]
}

# Killing the init of a pid namespace ends all in it; its mounts and links go with it.
down() {
    local group
    if [ -n "${OUTER:-}" ]; then
        pkill -KILL -P "$OUTER" || true
        wait "$OUTER" || true
    fi
    if [ -f "$D/cgroups" ]; then
        while read -r group; do
            [ ! -d "$group" ] || await find "$group" -depth -type d -delete
        done <"$D/cgroups"
    fi
    rm -rf "$D/cgroups" "$D/data" "$D/pki"
}

# Stage 1: join our cgroups, drop the machine's view of cgroups, make the namespaces, wait for the id maps.
# KubeletInUserNamespace excuses the read-only sysctls only if the kubelet really is in a user namespace.
_enter() {
    while read -r group; do echo $$ >"$group/cgroup.procs"; done <"$D/cgroups"
    umount -R /sys/fs/cgroup
    exec unshare --user --net --mount --pid --uts --ipc --cgroup --fork --mount-proc --kill-child \
        tini -- sh -c 'until [ "$(id -u)" = 0 ]; do sleep 0.05; done; exec "$@"' - "$SELF" "$D" _cluster
}

# Stage 2: the bridge, the control plane and the nodes.
_cluster() {
    hostname control
    protect_kernel
    for dir in /run /var/lib /var/log; do mount -t tmpfs tmpfs $dir; done
    printf '127.0.0.1 localhost\n%s control\n' $API >/run/hosts
    echo 'nameserver 127.0.0.1' >/run/resolv.conf
    for f in hosts resolv.conf; do mount --bind /run/$f /etc/$f; done

    ip link set lo up
    ip link add br0 type bridge
    ip addr add $API/24 dev br0
    ip link set br0 up
    echo 1 >/proc/sys/net/ipv4/ip_forward
    for n in $(seq "$NODES"); do
        ip netns add "node$n"
        ip link add "v$n" type veth peer name eth0 netns "node$n"
        ip link set "v$n" master br0 up
        ip route add "10.244.$n.0/24" via "10.77.0.$((10 + n))"
        # Images are in memory: on a disk, each container's end would wait for the whole disk to sync.
        mount --mkdir -t tmpfs tmpfs "$D/data/node$n/lib/containerd"
        mkfifo "$D/data/node$n.power"
        while :; do
            nsenter --net="/run/netns/node$n" unshare --mount --uts --ipc --pid --fork --mount-proc --kill-child \
                tini -- "$SELF" "$D" _node "$n" || true
            read -r _ <"$D/data/node$n.power"
        done >"$D/log/node$n.log" 2>&1 &
    done

    # Its data is in memory, so a busy disk does not stall the cluster.
    etcd --data-dir /var/lib/etcd --logger zap \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        --listen-peer-urls http://127.0.0.1:2380 >"$D/log/etcd.log" 2>&1 &
    await etcdctl --endpoints 127.0.0.1:2379 endpoint health
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $API --advertise-address $API \
        --tls-cert-file "$D/pki/apiserver.crt" --tls-private-key-file "$D/pki/apiserver.key" \
        --client-ca-file "$D/pki/ca.crt" --anonymous-auth=false --authorization-mode Node,RBAC \
        --kubelet-client-certificate "$D/pki/admin.crt" --kubelet-client-key "$D/pki/admin.key" \
        --kubelet-certificate-authority "$D/pki/ca.crt" --kubelet-preferred-address-types InternalIP \
        --service-account-issuer "https://$API:6443" --service-account-key-file "$D/pki/sa.key" \
        --service-account-signing-key-file "$D/pki/sa.key" --service-cluster-ip-range 10.96.0.0/24 \
        >"$D/log/apiserver.log" 2>&1 &
    await kubectl get --raw /readyz
    # A silent node turns not Ready after 12 seconds, where a real cluster takes 50.
    kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
        --root-ca-file "$D/pki/ca.crt" --service-account-private-key-file "$D/pki/sa.key" \
        --node-monitor-grace-period 12s --node-monitor-period 1s \
        --flex-volume-plugin-dir /run/flex >"$D/log/controller-manager.log" 2>&1 &
    kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 >"$D/log/scheduler.log" 2>&1 &
    touch "$D/data/api-ready"
    wait
}

# Stage 3: one node, with its own network, mount, pid, uts and ipc namespaces.
_node() {
    local n=$1 name=node$1 ip=10.77.0.$((10 + $1))
    hostname "$name"
    protect_kernel
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for c in $CONTROLLERS; do    # the root of each of these mounts is the cluster's parent cgroup
        mkdir "/sys/fs/cgroup/$c"
        mount -t cgroup -o "$c" cgroup "/sys/fs/cgroup/$c"
        # A reboot leaves no cgroups, and the kubelet would spend seconds on each stale one.
        [ ! -d "/sys/fs/cgroup/$c/$name" ] || await find "/sys/fs/cgroup/$c/$name" -depth -type d -delete
        make_cgroup "/sys/fs/cgroup/$c/$name"
    done
    # Both daemons keep their default paths (some are hard-coded), backed by DIR.
    mount -t tmpfs tmpfs /run
    mkdir -p "$D/data/$name/lib" "$D/data/$name/log" /run/cni
    mount --rbind "$D/data/$name/lib" /var/lib
    mount --bind "$D/data/$name/log" /var/log
    mount --make-rshared /

    ip link set lo up
    ip addr replace "$ip/24" dev eth0
    ip link set eth0 up
    ip route replace 10.244.0.0/16 via $API

    cat >/run/cni/pods.conflist <<EOF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24", "routes": [{"dst": "10.244.0.0/16"}, {"dst": "10.77.0.0/24"}]}}]}
EOF
    cat >/run/containerd.toml <<EOF
version = 2
# The aufs snapshotter would call modprobe; "opt" would create /opt/containerd.
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs", "io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "/run/cni"
EOF
    cat >/run/kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
address: $ip
tlsCertFile: $D/pki/$name.crt
tlsPrivateKeyFile: $D/pki/$name.key
authentication: {x509: {clientCAFile: $D/pki/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: /$name
oomScoreAdj: $(cat /proc/self/oom_score_adj)
nodeLeaseDurationSeconds: 8
nodeStatusUpdateFrequency: 2s
failSwapOn: false
makeIPTablesUtilChains: false
volumePluginDir: /run/flex
# No image garbage collection and no eviction.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
EOF

    containerd --config /run/containerd.toml >"$D/log/$name-containerd.log" 2>&1 &
    await test -S /run/containerd/containerd.sock
    if [ ! -e /var/lib/imported ]; then
        tar -C "$D/data/images" -ch {base,pause,redis,manifest}.json {layer,redis}.tar | ctr -n k8s.io images import -
        touch /var/lib/imported
    fi
    await test -e "$D/data/api-ready"
    kubelet --config /run/kubelet.yaml --kubeconfig "$D/pki/$name.conf" --node-ip "$ip" \
        >"$D/log/$name-kubelet.log" 2>&1 &
    wait
}

"$VERB" "$@"
