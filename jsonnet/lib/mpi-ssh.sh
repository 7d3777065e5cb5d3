need_ssh() {
  _sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin && command -v sshd) ||
    fail "the image has no sshd, which MPI needs to reach its workers. Install the package openssh-server."
  command -v ssh >/dev/null ||
    fail "the image has no ssh, which MPI needs to reach its workers. Install the package openssh-client."
  id -un >/dev/null 2>&1 ||
    fail "user $(id -u) is not in the image's /etc/passwd, and ssh refuses to run without. Add it with useradd."
}

# The operator's key pair for this job is the key of both the user and the hosts.
set_up_ssh() {
  need_ssh
  (umask 077 && cat "$_keys/id_rsa" >"$_work/key") || fail "cannot read the job's ssh key in $_keys."
  echo "* $(cat "$_keys/authorized_keys")" >"$_work/known_hosts"
  cat >"$_work/ssh" <<END
#!/bin/sh
exec ssh -F /dev/null -i $_work/key -p $_port -o UserKnownHostsFile=$_work/known_hosts -o BatchMode=yes \\
  -o IdentitiesOnly=yes -o ConnectTimeout=10 -o ServerAliveInterval=60 -o LogLevel=ERROR "\$@"
END
  chmod +x "$_work/ssh"
}

# A session would inherit nothing, not even PATH, so it gets this container's environment and folder.
start_sshd() {
  (
    unset -v _ $_secrets
    export -p
    echo 'cd "$PWD" && exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"'
  ) >"$_work/session"
  [ "$(id -u)" != 0 ] || mkdir -p /run/sshd /var/empty
  "$_sshd" -D -e -f /dev/null -h "$_work/key" -p "$_port" -o "AuthorizedKeysFile=$_keys/authorized_keys" \
    -o StrictModes=no -o AuthenticationMethods=publickey -o PidFile=none -o LogLevel=ERROR \
    -o "ForceCommand=/bin/sh $_work/session" &
  _server=$!
}

serve_ssh() {
  export FORESTAGE_WORKER_PID=$$
  trap 'kill "$_server"; exit 0' USR1
  trap 'kill "$_server"; exit 143' TERM INT
  start_sshd
  wait "$_server"
  fail "sshd stopped. Its reason is in the lines above."
}
