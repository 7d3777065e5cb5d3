// @apiVersion 0.1
// @name io.forestage.tfjob
// @shortDescription TensorFlow training, as a TFJob
// @description Runs a command in every replica with TF_CONFIG set, on pods that hold the dataset on local disk.
// @paramsFrom job
// @optionalParam chief boolean false Add a chief to the workers. Without one, worker 0 leads.
// @optionalParam parameter_servers count 0 How many parameter servers. They get no GPUs.
// @optionalParam parameter_server_data boolean true Give the parameter servers the datasets too.
// @optionalParam evaluator boolean false Add an evaluator, which gets the whole dataset.
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local job = import '../lib/job.libsonnet';
local defaults = header.defaults(importstr 'tfjob.jsonnet');

function(params)
  local c = job.settings(header.apply(defaults, params));
  local kind = job.kinds.tfjob;
  local counts = { chief: if c.chief then 1 else 0, worker: c.workers, ps: c.parameter_servers, evaluator: if c.evaluator then 1 else 0 };
  local named(roles) = std.flattenArrays([job.replicas(role, counts[role]) for role in roles]);
  local training = named(['chief', 'worker']), replicas = training + named(['ps', 'evaluator']);

  local spec(role, own, changes={}) =
    local trainer = job.trainer(own, kind.container) + changes;
    job.replicaSpec(c, counts[role], job.trainingPod(own, role, trainer, job.agentTask(own, replicas, training)));

  // data_size is one shard's, and these replicas hold no shard but everything.
  local whole = c { disk_bytes+: if c.shard && c.disk_bytes > 0 then k.bytes(c.data_size) * (std.length(training) - 1) else 0 };
  local server = if c.parameter_server_data then whole else c { data: '', inputs: {}, disk_bytes: std.min(c.disk_bytes, k.bytes(c.output_size)) };
  // A machine type or a local volume can tie it to the GPU nodes, whose taints it then has to tolerate.
  local serverSpec =
    if k.has(c.machine_type) || c.cache == 'local-pv' then spec('ps', server, { resources: job.resources(server { gpus: 0 }) })
    else spec('ps', server { gpus: 0 });

  [job.object(c, kind, replicas, {
    runPolicy: job.runPolicy(c),
    [kind.replicas_field]:
      { Worker: spec('worker', c, k.objectIf(c.chief, job.lingering(c))) }
      + k.objectIf(c.chief, { Chief: spec('chief', c) })
      + k.objectIf(c.parameter_servers > 0, { PS: serverSpec })
      + k.objectIf(c.evaluator, { Evaluator: spec('evaluator', whole, job.lingering(c)) }),
  } + k.objectIf(c.detached && !c.chief, { successPolicy: 'AllWorkers' }))]
