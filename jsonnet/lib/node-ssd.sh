#!/bin/bash
# Makes one ext4 filesystem of a node's local SSDs and mounts it. Safe to run again at any point.
#
#   node-ssd.sh MOUNT VOLUMES "NAMESPACE..." PATTERN...
#
# Every device is examined before any is written, and one that is not blank or ours stops the whole run.
set -euo pipefail
shopt -s nullglob inherit_errexit
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"

readonly LABEL=forestage
# A filesystem has this label until mkfs has finished. It is never mounted, so it holds nobody's data.
readonly UNFINISHED=forestage-new

say() { echo "node-ssd: $*" >&2; }

fail() {
  say "$*"
  exit 1
}

refuse() { fail "refusing $1: $2. It was not changed. Narrow the devices parameter, or free and wipe it yourself."; }

need() {
  local tool
  for tool in "$@"; do
    command -v "$tool" >/dev/null || fail "$tool is not installed on this node."
  done
}

find_devices() {
  local pattern path IFS=
  for pattern in "$@"; do
    for path in $pattern; do
      if [[ -e $path ]]; then readlink -f -- "$path"; fi
    done
  done | sort -uV
}

# Prints blank, unfinished, formatted or member. Refuses a device that holds anything else.
contents_of() {
  local device=$1 found loops
  [[ -b $device ]] || refuse "$device" "it is not a block device"
  # The kernel does not count a loop device as a holder, so nothing else would notice one.
  loops=$(losetup --noheadings --output NAME --associated "$device") || fail "cannot list loop devices."
  [[ -z $loops ]] || refuse "$device" "it is held by ${loops//$'\n'/, }"
  found=$(wipefs --no-act --noheadings --output TYPE,LABEL "$device") || fail "cannot read $device."
  found=$(sed -E 's/ +/ /g; s/ $//' <<<"$found" | sort -u)
  case ${found//$'\n'/, } in
    "") echo blank ;;
    "ext4 $UNFINISHED") echo unfinished ;;
    "ext4 $LABEL") echo formatted ;;
    "linux_raid_member $LABEL:$LABEL") echo member ;;
    *)
      require_unmounted "$device"
      if grep -qxE 'dos|gpt|PMBR' <<<"$found"; then refuse "$device" "it has a partition table"; fi
      refuse "$device" "it holds a signature that is not ours (${found//$'\n'/, })"
      ;;
  esac
}

require_unmounted() {
  local target
  target=$(lsblk --nodeps --noheadings --raw --output MOUNTPOINT "$1") || fail "cannot examine $1."
  [[ -z $target ]] || refuse "$1" "it is mounted at $target"
}

children_of() { lsblk --noheadings --raw --paths --output KNAME "$1" | tail -n +2; }

# Only for a device that is about to be written.
require_unused() {
  local device=$1 children
  require_unmounted "$device"
  children=$(children_of "$device")
  [[ -z $children ]] || refuse "$device" "it is held by ${children//$'\n'/, }"
  # With --no-act this only opens the device exclusively, which also finds mounts in other namespaces.
  wipefs --no-act --all --quiet "$device" 2>/dev/null || refuse "$device" "something else has it in use"
}

# Sets `volume` to the RAID 0 array of `devices`, whose contents are all $1.
stripe() {
  local device arrays
  [[ -e /proc/mdstat ]] || modprobe raid0 2>/dev/null ||
    fail "this kernel has no md RAID to stripe ${#devices[@]} devices with. Name one device."
  need mdadm
  if [[ $1 == blank ]]; then
    say "striping ${devices[*]}"
    mdadm --create "/dev/md/$LABEL" --name="$LABEL" --homehost="$LABEL" --metadata=1.2 --level=0 \
      --raid-devices="${#devices[@]}" "${devices[@]}" </dev/null
  elif [[ -z $(children_of "${devices[0]}") ]]; then
    mdadm --assemble "/dev/md/$LABEL" "${devices[@]}"
  fi
  # After a reboot udev may have assembled the array already, under a name of its choice.
  arrays=$(for device in "${devices[@]}"; do
    echo "/dev/$(ls "/sys/class/block/${device##*/}/holders")"
  done | sort -u)
  [[ -b $arrays && $(blockdev --getsize64 "$arrays") -gt 0 ]] ||
    fail "${devices[*]} are not one running array. See /proc/mdstat on the node."
  volume=$arrays
}

# Sets `volume` to the one device that the filesystem goes on.
choose_volume() {
  local device contents kinds=() shared
  for device in "${devices[@]}"; do
    contents=$(contents_of "$device")
    if [[ $contents == blank ]]; then require_unused "$device"; fi
    kinds+=("$contents")
  done
  shared=$(printf '%s\n' "${kinds[@]}" | sort -u)
  if ((${#devices[@]} == 1)) && [[ $shared != member ]]; then
    volume=${devices[0]}
  elif ((${#devices[@]} > 1)) && [[ $shared == blank || $shared == member ]]; then
    require_free_mount_point "$shared"
    stripe "$shared"
  else
    refuse "${devices[*]}" "they were set up as another set of devices (now: ${kinds[*]})"
  fi
}

# Unless $1 is what we set up before, nothing may be at the mount point: mounting would hide it.
require_free_mount_point() {
  if mountpoint -q "$mount"; then
    [[ $1 != blank && $1 != unfinished ]] || fail "another filesystem is mounted at $mount."
  elif [[ -n $(find "$mount" ! -type d -print -quit) ]]; then
    fail "$mount holds files that mounting would hide. Move them, or choose another mount_path."
  fi
}

format_and_mount() {
  local contents
  contents=$(contents_of "$volume")
  require_free_mount_point "$contents"
  if [[ $contents == blank || $contents == unfinished ]]; then
    require_unused "$volume"
    say "formatting $volume"
    # Without -i, a large array gets a half or a quarter of the inodes, which small files need.
    mkfs.ext4 -q -F -m 0 -i 16384 -L "$UNFINISHED" "$volume" </dev/null
    tune2fs -L "$LABEL" "$volume" >/dev/null
  fi
  if ! mountpoint -q "$mount"; then
    mount -t ext4 -o noatime,nodev,nosuid "$volume" "$mount"
  elif [[ $(mountpoint -d "$mount") != "$(mountpoint -x "$volume")" ]]; then
    fail "another filesystem is mounted at $mount."
  fi
}

# These exist on the SSD alone, so a pod that comes too early waits, and cannot fill the boot disk.
make_folders() {
  local namespace index folder
  mkdir -p "$mount/cache" "$mount/volumes"
  for namespace in "${namespaces[@]}"; do
    mkdir -p "$mount/cache/$namespace"
  done
  for ((index = 0; index < volumes; index++)); do
    folder=$mount/volumes/$index
    [[ -d $folder ]] || mkdir -m 0777 "$folder"
    # The static provisioner offers only mount points.
    mountpoint -q "$folder" || mount --bind "$folder" "$folder"
  done
}

[[ $# -ge 4 && $1 == /?* && $2 =~ ^(0|[1-9][0-9]*)$ ]] ||
  fail 'usage: node-ssd.sh /MOUNT VOLUMES "NAMESPACE..." PATTERN...'
mount=${1%/} volumes=$2
read -ra namespaces <<<"$3"
shift 3
need wipefs lsblk losetup flock mountpoint mkfs.ext4 tune2fs

mkdir -p "$mount"
# Two pods overlap when the DaemonSet is replaced. An orphaned mkfs inherits the lock, and is waited for too.
exec 9<"$(dirname "$mount")"
flock 9

mapfile -t devices < <(find_devices "$@")
((${#devices[@]})) || fail "no device matches $*. On GKE, create the pool with --local-nvme-ssd-block."
choose_volume
format_and_mount
make_folders
say "$volume is mounted at $mount"
