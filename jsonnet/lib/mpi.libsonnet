// The scripts that start MPI ranks in an image that has nothing set up for it.
local k = import 'helpers.libsonnet';
local job = import 'job.libsonnet';

local quote(text) = "'" + std.strReplace(text, "'", "'\\''") + "'";
local words(list) = std.join(' ', std.map(quote, list));
local ranksPerWorker(c) = job.perWorker(c, c.ranks_per_worker);

// A rank has its worker's environment. Secrets are kept out of the file that holds it, so mpirun carries them.
local forwarded(c) = ['FORESTAGE_COMMAND'] + std.objectFields(c.env + c.secrets);

local mpirun(c, shell) =
  local ranks = ranksPerWorker(c) * c.workers;
  local hydra(option) =
    '-n ' + ranks + ' -ppn ' + ranksPerWorker(c) + ' -f "$_work/hostfile" -localhost "$FORESTAGE_POD_IP" '
    + option + ' rsh ' + option + '-exec ' + shell + ' -genvlist ' + std.join(',', forwarded(c));
  std.join(' ', [
    'mpirun',
    if c.mpi_implementation == 'OpenMPI' then
      '-np ' + ranks + ' --hostfile "$_work/hostfile" --allow-run-as-root'
      + (if std.count(c.mpi_args, '--bind-to') + std.count(c.mpi_args, '-bind-to') > 0 then '' else ' --bind-to none')
      + std.join('', [' -x ' + name for name in forwarded(c)])
    else hydra(if c.mpi_implementation == 'Intel' then '-bootstrap' else '-launcher'),
  ] + k.listIf(k.has(c.mpi_args), [words(c.mpi_args)]) + [
    // mpirun would read a `:` or one of its own options in the command, so the command travels in a variable.
    '/bin/sh -c ' + quote('eval "$FORESTAGE_COMMAND"'),
  ]);

// The scripts' variables start with _, so that they cannot overwrite one of the user's.
local script(c, parts, lines) = [
  '/bin/sh',
  '-c',
  k.literal(std.join('\n', [
    '_implementation=' + c.mpi_implementation + ' _slots=' + ranksPerWorker(c) + ' _port=' + c.ssh_port
    + ' _keys=/forestage/ssh _secrets=' + quote(std.join(' ', std.objectFields(c.secrets)))
    + ' _directory=' + quote(if k.has(c.code) then job.codePath else ''),
    importstr 'mpi-common.sh',
  ] + parts + lines)),
  'forestage',
];

local ssh = importstr 'mpi-ssh.sh';
local launch = importstr 'mpi-launch.sh';

{
  keysPath:: '/forestage/ssh',
  ranksPerWorker:: ranksPerWorker,
  podIp:: k.fieldEnv('FORESTAGE_POD_IP', 'status.podIP'),

  args(c)::
    assert k.has(c.command) : 'command is required: mpirun has to be told what to run.';
    assert c.ssh_port >= 1 && c.ssh_port <= 65535 : 'ssh_port must be from 1 to 65535.';
    std.map(k.literal, c.command),

  check(c, overSsh):: script(c, k.listIf(overSsh, [ssh]), ['need_mpi'] + k.listIf(overSsh, ['need_ssh'])),

  worker(c):: script(c, [ssh], ['need_mpi', 'set_up_ssh', 'serve_ssh']),

  launcher(c):: script(c, [ssh, launch], [
    'need_mpi',
    'set_up_ssh',
    'prepare "$_work/ssh" "$(cat /etc/mpi/hostfile)" "$@"',
    'exec ' + mpirun(c, '"$_work/ssh"'),
  ]),

  // MPIJob v1 reaches its workers with `kubectl exec`, which brings their environment with it.
  execLauncher(c):: script(c, [launch], [
    'need_mpi',
    'prepare /etc/mpi/kubexec.sh "$(cat /etc/mpi/hostfile)" "$@"',
    'exec ' + mpirun(c, '/etc/mpi/kubexec.sh'),
  ]),

  // Every pod is a worker, and the first is the launcher too.
  node(c, hosts):: script(c, [ssh, launch], [
    'need_mpi',
    'set_up_ssh',
    '[ "$JOB_COMPLETION_INDEX" = 0 ] || serve_ssh',
    'start_sshd',
    'prepare "$_work/ssh" ' + quote(std.join('\n', hosts)) + ' "$@"',
    mpirun(c, '"$_work/ssh"') + ' &',
    'finish $! ' + words(hosts[1:]),
  ]),
}
