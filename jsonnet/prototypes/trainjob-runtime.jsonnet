// @apiVersion 0.1
// @name io.forestage.trainjob-runtime
// @shortDescription The runtime that trainjob needs, applied once by an administrator
// @description A TrainJob cannot add a container, so the agent comes from this runtime. Apply one for each framework.
// @optionalParam name string "" The runtime's name. Empty means forestage-torch or forestage-mpi.
// @optionalParam agent_image string "" forestage's own image. Empty means $FORESTAGE_IMAGE.
// @paramsFrom runtime
// @paramsFrom object
// @paramsFrom cloud
// @optionalParam output_size size 50G The most output that a pod may have left to upload when it is deleted.
// @optionalParam priority_class string "" The pods' PriorityClass.
// @optionalParam pod_mixin jsonnet {} Like mixin, but merged into the pod template.
local agent = import '../lib/agent.libsonnet';
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local job = import '../lib/job.libsonnet';
local placement = import '../lib/placement.libsonnet';
local trainer = import '../lib/trainer.libsonnet';
local defaults = header.defaults(importstr 'trainjob-runtime.jsonnet');

function(params)
  local given = header.apply(defaults, params);
  local c = given {
    name: k.or(given.name, trainer.name(given)),
    namespace: if given.runtime_scope == 'cluster' then '' else given.namespace,
    cloud: placement.cloud(given.cloud),
  };
  local index = "metadata.annotations['batch.kubernetes.io/job-completion-index']";

  // Each job brings the image, and the volume named forestage.
  local pod = { spec: {
    restartPolicy: 'Never',
    shareProcessNamespace: true,
    terminationGracePeriodSeconds: job.graceSeconds(c.output_size),
    initContainers: [agent.container(c, agent.identity(trainer.job, index)) + agent.sidecar],
    containers: [{
      name: job.kinds.trainjob.container,
      env: [agent.podUid],
      terminationMessagePolicy: 'FallbackToLogsOnError',
      volumeMounts: [
        job.ownPart('inputs/data', job.inputPath('data')) { readOnly: true },
        job.outputMount,
        job.ownPart('code', job.codePath),
        job.ownPart('inputs', trainer.inputsPath) { readOnly: true },
      ],
    }],
  } + k.field('priorityClassName', c.priority_class) };

  [k.mix({
    apiVersion: job.kinds.trainjob.api_version,
    kind: trainer.kind(c),
    metadata: k.metadata(c, { 'trainer.kubeflow.org/framework': c.framework }, trainer.version),
    spec: {
      // Trainer makes the ssh keys. It knows only Open MPI, but none of its settings are used.
      mlPolicy: { numNodes: 1 } + if c.framework == 'torch' then { torch: {} } else {
        mpi: { mpiImplementation: 'OpenMPI', numProcPerNode: 1, runLauncherAsNode: false, sshAuthMountPath: '/forestage/trainer-ssh' },
      },
      template: { spec: {
        network: { publishNotReadyAddresses: true },
        replicatedJobs: [{
          name: trainer.job,
          template: {
            metadata: { labels: { 'trainer.kubeflow.org/trainjob-ancestor-step': 'trainer' } },
            spec: { backoffLimit: 0, template: k.mix(pod, c.pod_mixin) },
          },
        }],
      } },
    },
  }, c.mixin)]
