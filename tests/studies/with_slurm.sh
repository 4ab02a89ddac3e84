#!/bin/bash
# Runs a command beside a one-node Slurm at 127.0.0.1. All of it lives in a temporary folder, and stops with the command.
set -euo pipefail
[ "$(id -u)" = 0 ] || { echo "Slurm's daemons need root." >&2; exit 1; }

home=$(mktemp -d)
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
export SLURM_CONF=$home/slurm.conf ICL_SELECTORS_TEST_SLURM=1
unset SLURM_CONF_SERVER SLURM_CLUSTERS
daemons=()

stop() {
    timeout 10 scancel --partition=main 2>/dev/null || true
    for _ in $(seq 20); do [ -n "$(timeout 2 squeue --noheader 2>/dev/null)" ] || break; sleep 1; done
    for pid in "${daemons[@]}"; do kill "$pid" 2>/dev/null && wait "$pid" || true; done
    rm -rf "$home"
}

read -r controller_port node_port < <(python3 -c '
import socket
servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(server.getsockname()[1] for server in servers))')

cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF
echo CgroupPlugin=cgroup/v1 > "$home/cgroup.conf"
(umask 077 && head -c 128 /dev/urandom > "$home/munge.key")
trap stop EXIT

munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" --pid-file="$home/munge.pid" \
    --seed-file="$home/munge.seed" > "$home/munged.log" 2>&1 &
daemons=($!)
for _ in $(seq 50); do [ -S "$home/munge.socket" ] && break; sleep 0.2; done
slurmctld -D > "$home/slurmctld.log" 2>&1 &
daemons=($! "${daemons[@]}")
slurmd -D -N localhost > "$home/slurmd.log" 2>&1 &
daemons=($! "${daemons[@]}")

is_up() { [ "$(timeout 2 sinfo --noheader --partition=main --format=%T 2>/dev/null)" = idle ]; }
for _ in $(seq 20); do is_up && break; sleep 1; done
is_up || { tail "$home"/*.log >&2; echo "Slurm did not start." >&2; exit 1; }
"$@"
