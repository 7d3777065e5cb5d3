need_ssh() {
  sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin && command -v sshd) ||
    fail "the image has no sshd, which MPI needs to reach its workers. Install the package openssh-server."
  command -v ssh >/dev/null ||
    fail "the image has no ssh, which MPI needs to reach its workers. Install the package openssh-client."
  id -un >/dev/null 2>&1 ||
    fail "user $(id -u) is not in the image's /etc/passwd, and ssh refuses to run without. Add it with useradd."
}

# The operator's key pair for this job is the key of both the user and the hosts.
set_up_ssh() {
  need_ssh
  (umask 077 && cat "$keys/id_rsa" >"$work/key") || fail "cannot read the job's ssh key in $keys."
  echo "* $(cat "$keys/authorized_keys")" >"$work/known_hosts"
  cat >"$work/ssh" <<END
#!/bin/sh
exec ssh -F /dev/null -i $work/key -p $port -o UserKnownHostsFile=$work/known_hosts -o BatchMode=yes \\
  -o IdentitiesOnly=yes -o ConnectTimeout=10 -o ServerAliveInterval=60 -o LogLevel=ERROR "\$@"
END
  chmod +x "$work/ssh"
}

# A session would inherit nothing, not even PATH, so it gets this container's environment and folder.
start_sshd() {
  (
    unset -v _ $secrets
    export -p
    echo 'cd "$PWD" && exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"'
  ) >"$work/session"
  [ "$(id -u)" != 0 ] || mkdir -p /run/sshd /var/empty
  "$sshd" -D -e -f /dev/null -h "$work/key" -p "$port" -o "AuthorizedKeysFile=$keys/authorized_keys" \
    -o StrictModes=no -o AuthenticationMethods=publickey -o PidFile=none -o LogLevel=ERROR \
    -o "ForceCommand=/bin/sh $work/session" &
  server=$!
}

serve_ssh() {
  export FORESTAGE_WORKER_PID=$$
  trap 'kill "$server"; exit 0' USR1
  trap 'kill "$server"; exit 143' TERM INT
  start_sshd
  wait "$server"
  fail "sshd stopped. Its reason is in the lines above."
}
