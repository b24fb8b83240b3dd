#!/usr/bin/env bash
# Runs a command beside a Slurm whose nodes are the two hosts of scripts/two-hosts.sh, and which
# ends with them. Each node claims two cores and two GPUs.
# Usage: scripts/two-hosts.sh tests/cluster/slurm.sh COMMAND...
set -euo pipefail

state=/run/slurm
mkdir -p "$state"/{controller,first/tmp,second/tmp}
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=first
AuthInfo=socket=$state/munge
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller/pid
SlurmdPidFile=$state/%n/pid
SlurmdSpoolDir=$state/%n
TmpFS=$state/%n/tmp
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
GresTypes=gpu
NodeName=first,second CPUs=2 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
EOF
mknod "$state/gpu0" c 1 3
mknod "$state/gpu1" c 1 3
echo "Name=gpu File=$state/gpu[0-1]" >"$state/gres.conf"

# Slurm is to leave this machine's control groups alone, so it sees none.
mount -t tmpfs -o ro none /sys/fs/cgroup
echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"

await() {
    for _ in {1..300}; do
        "$@" && return
        sleep 0.1
    done
    tail "$state"/*.log >&2
    return 1
}
is_idle() { [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; }

mungekey --create --keyfile "$state/key"
munged --foreground --force --socket "$state/munge" --key-file "$state/key" \
    --pid-file "$state/munge.pid" --seed-file "$state/seed" &>"$state/munge.log" &
await test -S "$state/munge"
slurmctld -D &>"$state/controller.log" &
slurmd -D &>"$state/first.log" &
on-second slurmd -D &>"$state/second.log" &
await is_idle

"$@"
