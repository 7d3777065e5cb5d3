# A training image for MPI jobs that does not run as root. It holds nothing of forestage.
#   docker build -t REGISTRY/trainer:1 examples/images/openmpi
ARG BASE=python:3.11-slim
FROM ${BASE}

# mpirun starts its ranks over ssh, so every MPIJob image needs both ends of it.
RUN apt-get update \
 && apt-get install -y --no-install-recommends openmpi-bin openssh-client openssh-server \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*
RUN pip install --no-cache-dir 'mpi4py>=4.1,<5' 'numpy>=1.26,<3'

# sshd lets in only an account that has a name, a shell and no locked password.
RUN useradd --create-home --uid 1000 --password '*' mpiuser
USER 1000
WORKDIR /home/mpiuser
