#!/bin/bash
# A pod made by hand on cgroup v2. Run as root in a new mount and network namespace, in an empty folder.
# usage: pod.sh CGROUP TRAINER_UID PYTHON ACTORS
set -euo pipefail
cgroup=$1 uid=$2 python=$3 actors=$4
chmod 777 .

# What PodSecurity baseline leaves a root container.
baseline="setpriv --bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap"
as_user() { echo "$baseline --reuid=$1 --regid=$1 --clear-groups"; }

mkfifo started go
unshare --pid --net --mount-proc --kill-child $(as_user 65535) --pdeathsig=keep "$python" "$actors" pause >started &
sandbox=$!
trap 'kill -9 $sandbox' EXIT
read -r <started
pause=$(($(cat "/proc/$sandbox/task/$sandbox/children")))
enter="nsenter --target $pause --pid --net --mount --wd=$PWD"

ip link add node type veth peer name eth0 netns "$pause"
ip address add 192.0.2.1/24 dev node
ip link set node up
$enter sh -c 'ip address add 192.0.2.2/24 dev eth0 && ip link set eth0 up'
echo ready
read -r STORAGE_EMULATOR_HOST
export STORAGE_EMULATOR_HOST

$enter $baseline "$python" "$actors" agent '{"pod_uid": "u", "peer": "192.0.2.1"}' <go >started &
agent=$!
exec 3>go
read -r <started

# The trainer's container: a root of its own with /forestage/output, and only its own cgroup in view.
cat >container <<END
echo 0 >$cgroup/cgroup.procs
exec unshare --cgroup --mount sh -ec '
  mkdir root && mount -t tmpfs root root && cd root
  for top in /*; do if [ -d \$top ] && [ \$top != /sys ]; then mkdir .\$top && mount --rbind \$top .\$top; fi; done
  mkdir -p sys/fs/cgroup forestage/output
  mount -t cgroup2 none sys/fs/cgroup
  mount --bind .. forestage/output
  exec chroot . env -C /forestage/output $(as_user "$uid") $python $actors trainer 192.0.2.1'
END
$enter sh -e container 3>&-
rmdir "$cgroup"
exec 3>&-
wait $agent
