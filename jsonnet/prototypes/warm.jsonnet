// @apiVersion 0.1
// @name io.forestage.warm
// @shortDescription Fills the shared caches of some nodes before any GPU is claimed
// @description A batch Job with one pod on each of `workers` nodes. It picks the nodes that a training job with the
// same parameters would, and claims none of their GPUs.
// @param name string The Job's name.
// @paramsFrom fetch
// @optionalParam cache hostpath|local-pv hostpath Which shared cache to fill.
local agent = import '../lib/agent.libsonnet';
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local job = import '../lib/job.libsonnet';
local placement = import '../lib/placement.libsonnet';
local defaults = header.defaults(importstr 'warm.jsonnet');

function(params)
  local c = placement.resolve(header.apply(defaults, params) { data_volume: {} }, 0);
  assert k.has(agent.inputs(c)) : 'there is nothing to fetch. Set data or inputs.';
  local env = agent.identity('warm', "metadata.annotations['batch.kubernetes.io/job-completion-index']")
              + agent.task(c, agent.settings(c));

  local pod = job.pod(c, 'warm') {
    spec+: placement.worker(c) {
      affinity+: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{
        labelSelector: { matchLabels: { 'forestage/job': c.name } },
        topologyKey: 'kubernetes.io/hostname',
      }] } },
      containers: [agent.container(c, env, agent.mounts(c)) { command+: ['--warm'] }],
      restartPolicy: 'Never',
      volumes: agent.volumes(c),
    },
  };

  [k.mix({
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: k.metadata(c, { 'forestage/job': c.name }),
    spec: job.deadline(c) {
      // One node's failure does not stop the others.
      backoffLimitPerIndex: 0,
      completionMode: 'Indexed',
      completions: c.workers,
      parallelism: c.workers,
      template: k.mix(pod, c.pod_mixin),
      ttlSecondsAfterFinished: 3600,
    },
  }, c.mixin)]
