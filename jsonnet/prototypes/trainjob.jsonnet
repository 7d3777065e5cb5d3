// @apiVersion 0.1
// @name io.forestage.trainjob
// @shortDescription PyTorch or MPI training, as a Kubeflow Trainer v2 TrainJob
// @description Runs a command on pods that hold the dataset on local disk. It needs the runtime that trainjob-runtime
// renders. With MPI the first pod runs mpirun, and the image needs MPI and sshd.
// @paramsFrom job
// @paramsFrom runtime
// @paramsFrom torch
// @paramsFrom mpi
// @optionalParam trainer_version 2.1|2.3 2.1 The version of Kubeflow Trainer. For 2.2, use 2.3.
// @optionalParam runtime string "" The runtime's name. Empty means forestage-torch or forestage-mpi.
local agent = import '../lib/agent.libsonnet';
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local job = import '../lib/job.libsonnet';
local mpi = import '../lib/mpi.libsonnet';
local placement = import '../lib/placement.libsonnet';
local trainer = import '../lib/trainer.libsonnet';
local defaults = header.defaults(importstr 'trainjob.jsonnet');

function(params)
  local c = job.settings(header.apply(defaults, params));
  local kind = job.kinds.trainjob, isMpi = c.framework == 'mpi', isOld = c.trainer_version == '2.1';
  local replicas = job.replicas(trainer.job, c.workers);
  assert !k.has(c.priority_class) : 'a TrainJob cannot set priority_class. Set it on trainjob-runtime.';
  assert !(isOld && c.detached && k.has(c.deadline)) : 'Trainer 2.1 has no deadline of its own, and nothing watches a detached job. Leave deadline empty.';
  assert !k.has(c.code) || k.has(c.command) : 'a TrainJob with code needs a command.';

  local pod = k.mix(job.pod(c, trainer.job) {
    spec+: placement.worker(c) {
      // Trainer's own mount of the ssh keys is readable only by root.
      volumes: job.volumes(c) + k.listIf(isMpi, [{ name: 'forestage-ssh', secret: {
        secretName: c.name + '-mpi-ssh-auth',
        items: [{ key: 'ssh-privatekey', path: 'id_rsa' }, { key: 'ssh-publickey', path: 'authorized_keys' }],
      } }]),
      initContainers: [
        { name: agent.name, env: job.agentTask(c, replicas, replicas) } + k.field('volumeMounts', agent.mounts(c)),
      ],
      containers: [{ name: kind.container } + k.field(
        'volumeMounts',
        job.deviceMounts(c)
        + k.listIf(k.has(c.inputs), [{ name: 'forestage', mountPath: trainer.cachePath, subPath: 'cache', readOnly: true }])
        + k.listIf(isMpi, [{ name: 'forestage-ssh', mountPath: mpi.keysPath, readOnly: true }]),
      )],
    },
  }, c.pod_mixin);

  local command = std.map(k.literal, c.command);
  local start =
    if isMpi then {
      command: mpi.node(c, [c.name + '-' + trainer.job + '-0-' + index + '.' + c.name for index in std.range(0, c.workers - 1)]),
      args: mpi.args(c),
    }
    // Nor can it set the working directory.
    else if k.has(c.code) then { command: ['/bin/sh', '-c', 'cd "$0" && exec "$@"', job.codePath], args: command }
    else k.field('command', command);

  [job.object(c, kind, replicas, {
    runtimeRef: { apiGroup: 'trainer.kubeflow.org', kind: trainer.kind(c), name: k.or(c.runtime, trainer.name(c)) },
    trainer: start {
      image: c.image,
      numNodes: c.workers,
      numProcPerNode: job.perWorker(c, if isMpi then c.ranks_per_worker else c.processes_per_worker),
      resourcesPerNode: job.resources(c),
      env: job.trainerEnv(c, function(name) if name == 'data' then job.inputPath(name) else trainer.inputsPath + '/' + name)
           + if isMpi then [mpi.podIp] else job.torchEnv(c),
    },
  } + if isOld then { podTemplateOverrides: [pod { targetJobs: [{ name: trainer.job }] }] } else job.deadline(c) {
    runtimePatches: [{
      manager: 'forestage.io/templates',
      trainingRuntimeSpec: { template: { spec: { replicatedJobs: [{ name: trainer.job, template: { spec: { template: pod } } }] } } },
    }],
  }, trainer.version)]
