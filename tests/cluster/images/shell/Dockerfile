# A training image with no Python, no C library and no account for its user: only BusyBox.
ARG BASE=python:3.11-slim
FROM ${BASE} AS busybox
RUN apt-get update && apt-get install -y --no-install-recommends busybox-static \
 && mkdir -p /root-folder/bin && mkdir -m 1777 /root-folder/tmp && cp /bin/busybox /root-folder/bin/ \
 && for name in $(busybox --list | grep -vx busybox); do ln -s busybox "/root-folder/bin/$name"; done

FROM scratch
COPY --from=busybox /root-folder/ /
ENV PATH=/bin
USER 4321
