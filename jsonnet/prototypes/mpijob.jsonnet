// @apiVersion 0.1
// @name io.forestage.mpijob
// @shortDescription MPI training, as an MPIJob
// @description Runs a command under mpirun, one rank per GPU, on workers that hold the dataset on local disk. The
// image needs MPI and, for v2beta1, sshd.
// @paramsFrom job
// @paramsFrom mpi
// @optionalParam mpi_version v2beta1|v1 v2beta1 The API: v2beta1 is mpi-operator's, v1 the Training Operator's.
local agent = import '../lib/agent.libsonnet';
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local job = import '../lib/job.libsonnet';
local mpi = import '../lib/mpi.libsonnet';
local placement = import '../lib/placement.libsonnet';
local defaults = header.defaults(importstr 'mpijob.jsonnet');

function(params)
  local c = job.settings(header.apply(defaults, params));
  local overSsh = c.mpi_version == 'v2beta1';
  local replicas = job.replicas('worker', c.workers);
  local helper(name, command) = {
    name: name,
    image: c.image,
    command: command,
    resources: { requests: { cpu: '100m', memory: '128Mi' } },
    terminationMessagePolicy: 'FallbackToLogsOnError',
  };

  local trainer = job.trainer(c, 'trainer') { command: if overSsh then mpi.worker(c) else ['sleep', '365d'] };
  local worker = job.trainingPod(c, 'worker', trainer, job.agentTask(c, replicas, replicas)) {
    // An unfit image should fail before the prefetch, not after it. But with no step, only a running agent can end
    // a pod whose image cannot be pulled.
    spec+: k.objectIf(k.has(agent.inputs(c)) && !c.detached, {
      initContainers: [helper('forestage-check', mpi.check(c, overSsh)) { env: job.userEnv(c) }] + super.initContainers,
    }),
  };

  // The Training Operator gives a v1 launcher an account that may exec into the workers, unless it has one.
  local launcher = job.pod(if overSsh then c else c { service_account: '' }, 'launcher') {
    spec+: placement.anywhere(c) {
      containers: [
        helper('trainer', if overSsh then mpi.launcher(c) else mpi.execLauncher(c)) {
          args: mpi.args(c),
          env: [mpi.podIp] + job.userEnv(c),
        },
      ],
    },
  };

  // What pod_mixin says of the agent is for the workers.
  local mixed = job.replicaSpec(c, 1, launcher);
  local launcherSpec = mixed + k.objectIf('initContainers' in mixed.template.spec, {
    template+: { spec+: { initContainers: [each for each in super.initContainers if each.name != agent.name] } },
  });

  local kind = if overSsh then job.kinds.mpijob else job.kinds.mpijob_v1;
  [job.object(c, kind, replicas, {
    slotsPerWorker: mpi.ranksPerWorker(c),
    runPolicy: job.runPolicy(c) + k.objectIf(overSsh, { backoffLimit: 0 }),
    [kind.replicas_field]: { Launcher: launcherSpec, Worker: job.replicaSpec(c, c.workers, worker) },
  } + if overSsh then {
    launcherCreationPolicy: 'WaitForWorkersReady',
    mpiImplementation: c.mpi_implementation,
    sshAuthMountPath: mpi.keysPath,
  } else { mainContainer: 'trainer' })]
