// What every kind of training job shares: its settings, its pods and the object around them.
local agent = import 'agent.libsonnet';
local k = import 'helpers.libsonnet';
local placement = import 'placement.libsonnet';

local outputPath = '/forestage/output';
local codePath = '/forestage/code';
local ownPart(part, path) = { name: 'forestage', mountPath: path, subPathExpr: 'pods/$(FORESTAGE_POD_UID)/' + part };
local inputPath(name) = if name == 'data' then '/forestage/data' else '/forestage/inputs/' + name;
local inputVariable(name) =
  if name == 'data' then 'FORESTAGE_DATA' else 'FORESTAGE_INPUT_' + std.strReplace(std.asciiUpper(name), '-', '_');

local secretEnv(name, reference) =
  local parts = std.split(reference, '/');
  // The value is left out of the message, in case it is the secret itself.
  assert std.length(parts) == 2 && k.has(parts[0]) && k.has(parts[1]) :
         'secrets.' + name + ' must name a Secret and its key, as in my-secret/token.';
  { name: name, valueFrom: { secretKeyRef: { name: parts[0], key: parts[1] } } };

local hasDrivers(c) = c.gpus > 0 && c.resource == c.cloud.gpu_resource;
local drivers(c) = k.listIf(hasDrivers(c), std.mapWithIndex(
  function(index, mount) mount { name: 'drivers-' + index }, c.cloud.driver_mounts
));
// The 64 MB that a container gets by default is too little for NCCL and for PyTorch's data loaders.
local hasShm(c) = k.has(c.shm) || c.gpus > 0 && c.cache != 'local-pv';

{
  kinds:: std.parseJson(importstr 'kinds.json'),
  codePath:: codePath,
  ownPart:: ownPart,
  inputPath:: inputPath,

  settings(given)::
    local onNodeDisk = given.cache == 'emptydir' && !k.has(given.data_volume);
    assert std.length(given.name) <= 40 : 'name must have at most 40 characters, for the names of its pods to fit.';
    assert given.attempt >= 1 : 'attempt must be 1 or more.';
    assert k.seconds(given.sync_interval) > 0 : 'sync_interval must be more than 0.';
    assert std.all([
      !k.has(given[name]) || k.bytes(given[name]) >= 1e6 || error name + '=' + given[name] + ' is less than a megabyte. Give a unit, as in 16Gi.'
      for name in ['memory', 'shm']
    ]);
    placement.resolve(given, if onNodeDisk then k.bytes(given.data_size) + k.bytes(given.output_size) else 0),

  replicas(role, count):: [role + '-' + index for index in std.range(0, count - 1)],
  perWorker(c, wanted):: if wanted > 0 then wanted else std.max(c.gpus, 1),

  // Long enough to flush the output at 10 MB/s, and never less than for 50 GB. The pod goes as soon as it is done.
  graceSeconds(outputSize):: std.ceil(std.max(k.bytes(outputSize), 50e9) / 10e6),

  agentTask(c, replicas, shards):: agent.task(c, agent.settings(c, {
    attempt: c.attempt,
    replicas: replicas,
    shards: k.listIf(c.shard, shards),
    sync_interval: c.sync_interval,
    detached: c.detached,
    dcgm_url: c.dcgm_url,
  })),

  userEnv(c)::
    local env = k.objectIf(hasDrivers(c), c.cloud.driver_env) + c.env;
    [k.env(name, env[name]) for name in std.objectFields(env)]
    + [secretEnv(name, c.secrets[name]) for name in std.objectFields(c.secrets)],

  trainerEnv(c, pathOf=inputPath)::
    [k.env('FORESTAGE_ATTEMPT', std.toString(c.attempt)), k.env('FORESTAGE_OUTPUT', outputPath)]
    + [k.env(inputVariable(name), pathOf(name)) for name in std.objectFields(agent.inputs(c))]
    + $.userEnv(c),

  // torchrun gives up on the other pods after minutes, and their prefetch may take longer than its own.
  torchEnv(c):: k.listIf(!('PET_RDZV_CONF' in c.env), [k.env('PET_RDZV_CONF', 'timeout=86400')]),

  resources(c)::
    local limits = k.field('memory', c.memory) + k.objectIf(c.gpus > 0, { [c.resource]: c.gpus });
    k.field('limits', limits)
    + k.field('requests', k.field('cpu', c.cpu) + k.field('memory', c.memory) + k.objectIf(c.disk_bytes > 0, {
      'ephemeral-storage': std.ceil(c.disk_bytes / 1048576) + 'Mi',
    })),

  outputMount:: ownPart('output', outputPath),
  deviceMounts(c)::
    k.listIf(hasShm(c), [{ name: 'shm', mountPath: '/dev/shm' }])
    + [{ name: mount.name, mountPath: mount.path, readOnly: true } for mount in drivers(c)],
  volumes(c)::
    agent.volumes(c)
    + k.listIf(hasShm(c), [{ name: 'shm', emptyDir: { medium: 'Memory' } + k.field('sizeLimit', c.shm) }])
    + [{ name: mount.name, hostPath: { path: mount.host } } for mount in drivers(c)],

  trainer(c, name)::
    {
      name: name,
      image: c.image,
      env: [agent.podUid] + $.trainerEnv(c),
      resources: $.resources(c),
      terminationMessagePolicy: 'FallbackToLogsOnError',
      volumeMounts:
        [ownPart('inputs/' + input, inputPath(input)) { readOnly: true } for input in std.objectFields(agent.inputs(c))]
        + [$.outputMount]
        + k.listIf(k.has(c.code), [ownPart('code', codePath)])
        + $.deviceMounts(c),
    }
    + k.field('command', std.map(k.literal, c.command))
    + k.objectIf(k.has(c.code), { workingDir: codePath }),

  // A pod template without containers. Istio's proxy would keep the pod alive and get between the workers.
  pod(c, role)::
    local mesh = k.objectIf(!c.istio, { 'sidecar.istio.io/inject': 'false' });
    {
      metadata: {
        labels: c.labels + mesh + { 'forestage/job': c.name, 'forestage/role': role },
        annotations: c.cloud.pod_annotations + c.annotations + mesh,
      },
      spec:
        k.field('serviceAccountName', c.service_account)
        + k.field('priorityClassName', c.priority_class)
        + k.field('imagePullSecrets', [{ name: name } for name in c.pull_secrets]),
    },

  // A pod of the Training Operator or mpi-operator, with the agent beside `trainer`.
  trainingPod(c, role, trainer, task):: $.pod(c, role) {
    spec+: placement.worker(c) {
      containers: [trainer],
      initContainers: [
        agent.container(
          c,
          agent.identity(role, "metadata.labels['training.kubeflow.org/replica-index']") + task,
          agent.mounts(c),
        ) + agent.sidecar,
      ],
      shareProcessNamespace: true,
      terminationGracePeriodSeconds: $.graceSeconds(c.output_size),
      volumes: $.volumes(c),
    },
  },

  // The operator stops the other pods as soon as the chief ends. This gives them time for their last files.
  lingering(c):: k.objectIf(c.detached, { lifecycle: { preStop: { sleep: { seconds: 25 } } } }),

  replicaSpec(c, count, pod):: { replicas: count, restartPolicy: 'Never', template: k.mix(pod, c.pod_mixin) },

  deadline(c):: k.objectIf(k.seconds(c.deadline) > 0, { activeDeadlineSeconds: k.seconds(c.deadline) }),

  // A step reads the pods' logs and waits for their uploads before it deletes the job.
  runPolicy(c):: { cleanPodPolicy: if c.detached then 'Running' else 'None' } + $.deadline(c),

  object(c, kind, replicas, spec, annotations={}):: k.mix({
    apiVersion: kind.api_version,
    kind: kind.kind,
    metadata: k.metadata(
      c,
      { 'forestage/job': c.name } + k.field('kueue.x-k8s.io/queue-name', c.queue),
      annotations { 'forestage/replicas': std.toString(replicas) },
    ),
    spec: spec,
  }, c.mixin),
}
