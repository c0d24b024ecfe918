# Runs s.yaml on three Ray nodes, each in a network namespace that cannot see the study's directory.
# The caller gives it private network, mount and process namespaces, so all ends when it does.
set -euo pipefail
python=$1
mount -t tmpfs private /run
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$RANDOM$RANDOM$RANDOM RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 RAY_TMPDIR=/run HOME=/run/home
ray_start="
from ray._private.node import Node
Node.start_api_server = lambda *_, **__: None  # it would ask for cloud metadata
from ray.scripts.scripts import main
main()"
options="--object-store-memory 100000000 --disable-usage-stats"

mkdir /run/home
ip link set lo up
ip link add name switch type bridge
ip address add 192.0.2.1/24 dev switch
ip link set dev switch up
"$python" -c "$ray_start" start --head --node-ip-address 192.0.2.1 --num-cpus 0 \
    --include-dashboard=false $options

for node in 2 3 4; do
    ip netns add node$node
    ip link add name port$node type veth peer name eth netns node$node
    ip link set dev port$node master switch up
    ip -n node$node address add 192.0.2.$node/24 dev eth
    ip -n node$node link set dev eth up
    ip -n node$node link set dev lo up
    ip netns exec node$node bash -ec 'mount -t tmpfs hidden "$PWD"; cd /; "$@"' - \
        "$python" -c "$ray_start" start --address 192.0.2.1:6379 \
        --node-ip-address 192.0.2.$node --num-cpus 1 $options
done

ip route add default dev switch  # Ray learns the driver's address from the route to elsewhere
"$python" -m sweeps run s.yaml --out out --no-track --ray 192.0.2.1:6379
echo "$(grep -l :task_name:_run_remotely /run/ray/session_latest/logs/worker-*.out | wc -l) nodes computed"
