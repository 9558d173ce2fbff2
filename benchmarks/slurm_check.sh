#!/usr/bin/env bash
# A cohort as a job array on a one-node Slurm, on loopback, against a plain run. Run as root:
#   apt-get install slurmctld slurmd munge
#   benchmarks/slurm_check.sh SCANS
set -euo pipefail
scans=$1
work=$(mktemp -d)
chmod 755 "$work"
trap 'kill $(jobs -p); wait; rm -rf "$work"' EXIT

node=$(hostname -s)
export SLURM_CONF=$work/slurm.conf
mkdir "$work/state" "$work/spool"
cat > "$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=$node Default=YES
CONF
mungekey --keyfile "$work/munge.key"
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munged.pid" --seed-file "$work/munged.seed" 2> "$work/munged.log" &
sleep 2
slurmctld -D 2> "$work/slurmctld.log" &
slurmd -D 2> "$work/slurmd.log" &
sleep 5
sinfo

nnunet-ext cohort "$scans" -o "$work/array" --executor slurm -j 2 --slurm cpus_per_task=1
nnunet-ext cohort "$scans" -o "$work/plain"
cmp "$work/array/cohort.csv" "$work/plain/cohort.csv"
echo "The job array and the plain run give the same table."
