#!/usr/bin/env bash
# Trains on GPUs, with a task for each. Five minutes before its time is up the job checkpoints and
# requeues itself, until the run is done. Options to sbatch override those below.
# Usage: . build/env.sh
#        sbatch [OPTION...] launch/slurm-gpu.sh MODEL.onnx --data FILE --loss LOSS --out DIR [FLAG...]
#
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

# NCCL needs every rank to see all the GPUs of its node, and weft picks one for each. --wait ends
# the others when a rank has died.
srun --mpi=pmix --gpu-bind=none --wait=30 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    weft train --device cuda "$@" --resume
status=$?

# 75 means stopped on request, after a checkpoint.
if ((status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
