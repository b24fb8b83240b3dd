#!/usr/bin/env bash
# Trains on whole nodes of CPUs. Five minutes before its time is up the job checkpoints and
# requeues itself, until the run is done. Options to sbatch override those below.
# Usage: . build/env.sh
#        sbatch [OPTION...] launch/slurm-cpu.sh MODEL.onnx --data FILE --loss LOSS --out DIR [FLAG...]
#
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

# A node's ranks divide its cores among them. --wait ends the others when a rank has died.
srun --mpi=pmix --cpu-bind=none --wait=30 \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-$((SLURM_CPUS_ON_NODE / ${SLURM_NTASKS_PER_NODE:-1}))}" \
    weft train "$@" --resume
status=$?

# 75 means stopped on request, after a checkpoint.
if ((status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
