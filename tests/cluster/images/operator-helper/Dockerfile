# For the init containers that the Training Operator adds, on a cluster that cannot pull the usual images.
# The build context is a folder that holds kubectl.
ARG BASE=python:3.11-slim
FROM ${BASE}
# A PyTorchJob's workers wait until nslookup finds the master.
RUN printf '#!/bin/sh\ngetent hosts "$1"\n' >/usr/local/bin/nslookup && chmod +x /usr/local/bin/nslookup
# An MPIJob v1's launcher gets its kubectl from here.
COPY kubectl /usr/local/bin/
CMD ["cp", "/usr/local/bin/kubectl", "/opt/kube/kubectl"]
