# Waits for as long as a worker's prefetch takes. ssh exits with 255 while it cannot connect. kubectl,
# which an MPIJob v1 uses from the moment that its workers exist, exits with 1 and says why.
await() {
  _tries=0
  until _answer=$("$1" "$2" true 2>&1 </dev/null); do
    _status=$?
    case $_status:$_answer in
    *"Permission denied"* | *"Host key"*) ;;
    255:* | *"unable to upgrade connection"* | *"not have a host assigned"* | *"error dialing backend"*)
      [ $((_tries % 30)) != 5 ] || echo "forestage: waiting for $2: $_answer" >&2
      _tries=$((_tries + 1))
      [ "$_tries" -lt 20 ] && sleep 0.5 2>/dev/null || sleep 2
      continue
      ;;
    esac
    fail "cannot run a command on $2: $_answer. The image's user needs a login shell and an account that is not locked."
  done
}

# Takes the remote shell, the hosts one to a line, and the training command.
prepare() {
  _shell=$1 _hosts=$2
  shift 2
  trap 'exit 143' TERM
  _waiting=
  for _host in $_hosts; do
    case $_host in slots=*) continue ;; esac
    _host=${_host%:*}
    if [ "$_implementation" = OpenMPI ]; then echo "$_host slots=$_slots"; else echo "$_host:$_slots"; fi >>"$_work/hostfile"
    await "$_shell" "$_host" &
    _waiting="$_waiting $!"
  done
  for _pid in $_waiting; do wait "$_pid" || exit; done

  FORESTAGE_COMMAND="${_directory:+cd $_directory && }exec"
  for _rest; do
    _word=
    while [ "${_rest#*\'}" != "$_rest" ]; do
      _word=$_word${_rest%%\'*}\'\\\'\'
      _rest=${_rest#*\'}
    done
    FORESTAGE_COMMAND="$FORESTAGE_COMMAND '$_word$_rest'"
  done
  export FORESTAGE_COMMAND

  unset OMPI_MCA_plm_rsh_args OMPI_MCA_orte_default_hostfile HYDRA_HOST_FILE HYDRA_LAUNCH_EXTRA_ARGS \
    I_MPI_HYDRA_HOST_FILE I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS
  # Open MPI 4, then 5. A worker checks that the agent's first word exists, though it starts no other worker.
  # A daemon that left its session could fail unseen, and mpirun would wait for ever.
  export OMPI_MCA_plm_rsh_agent="/bin/sh $_shell" OMPI_MCA_plm_rsh_no_tree_spawn=1 \
    OMPI_MCA_orte_keep_fqdn_hostnames=1 OMPI_MCA_orte_leave_session_attached=1
  export PRTE_MCA_plm_ssh_agent="/bin/sh $_shell" PRTE_MCA_plm_ssh_no_tree_spawn=1 \
    PRTE_MCA_prte_keep_fqdn_hostnames=1 PRTE_MCA_prte_leave_session_attached=1
  export I_MPI_HYDRA_BRANCH_COUNT=0
}

# Takes mpirun's process id and the other workers, which have to end for the job to succeed.
finish() {
  _mpirun=$1
  shift
  trap 'kill "$_mpirun"; wait "$_mpirun"; kill "$_server"; exit 143' TERM INT
  wait "$_mpirun"
  _status=$?
  if [ "$_status" = 0 ]; then
    for _host; do "$_work/ssh" "$_host" 'kill -USR1 "$FORESTAGE_WORKER_PID"' </dev/null; done
  fi
  kill "$_server"
  exit "$_status"
}
