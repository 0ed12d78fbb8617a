#!/usr/bin/env bash
# Run a command beside a private single-node SLURM, and stop that afterwards.
# It needs root and Debian's slurmctld, slurmd, slurm-client and munge. It touches no system file.
set -euo pipefail

host=$(hostname -s)
folder=$(mktemp -d)
chmod 755 "$folder" # munged refuses a socket that not everyone can reach
read -r controller_port node_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(one.getsockname()[1] for one in sockets))')

export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=spreadlab
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
# A requeued job waits for its old credential to expire: two minutes by default.
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
KillOnBadExit=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000
PartitionName=low Nodes=$host Default=YES PriorityTier=1
PartitionName=high Nodes=$host PriorityTier=2 PreemptMode=OFF
EOF

stop() {
    scancel --user="$(id -un)" --signal=KILL --full 2>/dev/null || true
    for _ in $(seq 30); do # slurmd never ends if a job outlives the controller
        [[ $(squeue --noheader 2>/dev/null) ]] || break
        sleep 1
    done
    kill $(jobs -p) 2>/dev/null || true
    wait
    rm -rf "$folder"
}
trap stop EXIT

mungekey --create --keyfile="$folder/munge.key"
munged --foreground --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" &>"$folder/munge.log" &
sleep 1
mkdir "$folder/state" "$folder/spool"
slurmctld -D &>"$folder/slurmctld.log" &
slurmd -D -N "$host" &>"$folder/slurmd.log" &

for _ in $(seq 30); do
    if [[ $(sinfo --noheader --partition=low --format=%t 2>/dev/null) == idle ]]; then
        SPREADLAB_PRIVATE_SLURM=1 "$@"
        exit
    fi
    sleep 1
done
tail -n 20 "$folder"/*.log >&2
echo "SLURM did not start." >&2
exit 1
