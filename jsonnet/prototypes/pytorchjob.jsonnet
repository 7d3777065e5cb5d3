// @apiVersion 0.1
// @name io.forestage.pytorchjob
// @shortDescription PyTorch training, as a PyTorchJob
// @description Runs a command in every pod with the variables that torchrun and torch.distributed read, on pods that
// hold the dataset on local disk. The master counts as one of the workers.
// @paramsFrom job
// @paramsFrom torch
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local job = import '../lib/job.libsonnet';
local defaults = header.defaults(importstr 'pytorchjob.jsonnet');

function(params)
  local c = job.settings(header.apply(defaults, params));
  local kind = job.kinds.pytorchjob;
  local replicas = ['master-0'] + job.replicas('worker', c.workers - 1);
  local trainer = job.trainer(c, kind.container) { env+: job.torchEnv(c) };
  local task = job.agentTask(c, replicas, replicas);

  // The operator's own init container, which follows this one, waits only 200 s for the master to be ready.
  local waitForMaster = {
    name: 'forestage-wait',
    image: c.agent_image,
    command: ['sh', '-c', 'trap "exit 143" TERM; until getent hosts "$0" >/dev/null; do sleep 0.5; done', c.name + '-master-0'],
    resources: { requests: { cpu: '10m', memory: '16Mi' } },
  };
  local worker = job.trainingPod(c, 'worker', trainer + job.lingering(c), task) { spec+: { initContainers+: [waitForMaster] } };

  [job.object(c, kind, replicas, {
    // A number multiplies WORLD_SIZE, which is right only under torchrun. With auto it counts the GPUs itself.
    nprocPerNode: if c.processes_per_worker == 0 && c.gpus > 1 then 'auto' else std.toString(job.perWorker(c, c.processes_per_worker)),
    runPolicy: job.runPolicy(c),
    [kind.replicas_field]:
      { Master: job.replicaSpec(c, 1, job.trainingPod(c, 'master', trainer, task)) }
      + k.objectIf(c.workers > 1, { Worker: job.replicaSpec(c, c.workers - 1, worker) }),
  })]
