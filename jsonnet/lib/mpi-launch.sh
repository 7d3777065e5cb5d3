# Waits for as long as a worker's prefetch takes. ssh exits with 255 while it cannot connect.
await() {
  tries=0
  until answer=$("$1" "$2" true 2>&1 </dev/null); do
    status=$?
    case $status:$answer in
    *"Permission denied"* | *"Host key"*) ;;
    255:*)
      [ $((tries % 60)) != 5 ] || echo "forestage: waiting for $2: $answer" >&2
      tries=$((tries + 1))
      sleep 0.5 2>/dev/null || sleep 1
      continue
      ;;
    esac
    fail "cannot run a command on $2: $answer. The image's user needs a login shell and an account that is not locked."
  done
}

# Takes the remote shell, the hosts one to a line, and the training command.
prepare() {
  shell=$1 hosts=$2
  shift 2
  waiting=
  for host in $hosts; do
    case $host in slots=*) continue ;; esac
    host=${host%:*}
    if [ "$implementation" = OpenMPI ]; then echo "$host slots=$slots"; else echo "$host:$slots"; fi >>"$work/hostfile"
    await "$shell" "$host" &
    waiting="$waiting $!"
  done
  for pid in $waiting; do wait "$pid" || exit; done

  FORESTAGE_COMMAND="${directory:+cd $directory && }exec"
  for rest; do
    word=
    while [ "${rest#*\'}" != "$rest" ]; do
      word=$word${rest%%\'*}\'\\\'\'
      rest=${rest#*\'}
    done
    FORESTAGE_COMMAND="$FORESTAGE_COMMAND '$word$rest'"
  done
  export FORESTAGE_COMMAND

  # The same settings under their names in Open MPI 4 and 5. Workers cannot start each other.
  unset OMPI_MCA_plm_rsh_args OMPI_MCA_orte_default_hostfile HYDRA_HOST_FILE HYDRA_LAUNCH_EXTRA_ARGS \
    I_MPI_HYDRA_HOST_FILE I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS
  export OMPI_MCA_plm_rsh_agent="$shell" OMPI_MCA_plm_rsh_no_tree_spawn=1 OMPI_MCA_orte_keep_fqdn_hostnames=1 \
    PRTE_MCA_plm_ssh_agent="$shell" PRTE_MCA_plm_ssh_no_tree_spawn=1 PRTE_MCA_prte_keep_fqdn_hostnames=1 \
    I_MPI_HYDRA_BRANCH_COUNT=0
}

# Takes mpirun's process id and the other workers, which have to end for the job to succeed.
finish() {
  mpirun=$1
  shift
  trap 'kill "$mpirun"; wait "$mpirun"; kill "$server"; exit 143' TERM INT
  wait "$mpirun"
  status=$?
  if [ "$status" = 0 ]; then
    for host; do "$work/ssh" "$host" 'kill -USR1 "$FORESTAGE_WORKER_PID"' </dev/null; done
  fi
  kill "$server"
  exit "$status"
}
