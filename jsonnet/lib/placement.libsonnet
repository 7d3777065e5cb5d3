// Which nodes a pod may run on, and what the cloud calls its devices.
local clouds = import 'clouds.libsonnet';
local k = import 'helpers.libsonnet';

// What a cloud's file may set. Labels are written as key=value, or as a key with any value.
local base = {
  description: '',
  // How its nodes are recognised: the start of spec.providerID, and labels of which a node has one.
  signature: { provider_id: '', labels: [] },
  credentials: 'Put a service account key or a Workload Identity Federation file in a Secret, and set gcs_secret.',
  gpu_resource: 'nvidia.com/gpu',
  gpu_tolerations: [],
  // Labels that hold the device's model. A node needs one of them.
  accelerator_labels: [],
  spot_labels: [],
  spot_tolerations: [],
  ssd_label: '',
  raw_ssd_label: 'forestage/local-ssd=true',
  host_path: '/var/lib/forestage',
  caches: ['emptydir', 'hostpath', 'local-pv'],
  // An autoscaler that packs nodes would otherwise evict a trainer to do so.
  pod_annotations: { 'cluster-autoscaler.kubernetes.io/safe-to-evict': 'false', 'karpenter.sh/do-not-disrupt': 'true' },
  agent_resources: { requests: { cpu: '100m', memory: '128Mi' } },

  // The hooks get the job's parameters, with `device` (the resource asked for) and `disk_bytes`.
  resource(c):: c.device,
  model(c):: c.accelerator,
  // nvidia-h100-80gb is h100.
  bare_model(c):: std.foldl(
    function(name, part) std.strReplace(name, part, ''),
    ['nvidia-', 'tesla-', '-mega', '-80gb', '-141gb'],
    std.strReplace(std.asciiLower(c.accelerator), ' ', '-'),
  ),
  model_labels(c):: [label + '=' + self.model(c) for label in self.accelerator_labels],
  gpu_selector(c):: {},
  machine_selector(c):: { 'node.kubernetes.io/instance-type': c.machine_type },
  // Folders of the node that a container with GPUs needs, as {host, path}, and its further variables.
  driver_mounts:: [],
  driver_env:: {},
  // Reasons to refuse the job.
  problems(c):: [],
};

local completed(cloud) =
  local unknown = [name for name in std.objectFields(cloud) if !std.objectHasAll(base, name)];
  if k.has(unknown) then error 'a cloud has no field ' + unknown[0] + '. Known: ' + std.join(', ', std.objectFieldsAll(base)) + '.'
  else base + cloud;

local devices = {
  amd: 'amd.com/gpu',
  gaudi: 'habana.ai/gaudi',
  intel: 'gpu.intel.com/i915',
  neuron: 'aws.amazon.com/neuron',
  nvidia: 'nvidia.com/gpu',
  tpu: 'google.com/tpu',
};

local deviceOf(name, cloud) =
  if !k.has(name) then cloud.gpu_resource
  else if std.length(std.split(name, '/')) == 2 then name
  else if std.startsWith(name, 'mig-') then 'nvidia.com/' + name
  else if std.asciiLower(name) in devices then devices[std.asciiLower(name)]
  else error 'gpu_resource ' + name + ' is neither a resource name, such as nvidia.com/gpu, nor one of '
             + std.join(', ', std.objectFields(devices)) + ' or mig-<slice>.';

// Each choice is a list of labels, of which a node must have one.
local required(choices) =
  local several = [choice for choice in choices if std.length(choice) > 1];
  local terms = std.foldl(
    function(found, choice) [term + [k.hasLabel(label)] for term in found for label in choice], several, [[]]
  );
  local only = [std.splitLimit(choice[0], '=', 1) for choice in choices if std.length(choice) == 1];
  {
    selector: { [label[0]]: label[1] for label in only },
    affinity: k.objectIf(k.has(several), {
      requiredDuringSchedulingIgnoredDuringExecution: {
        nodeSelectorTerms: [{ matchExpressions: term } for term in terms],
      },
    }),
  };

local namesModel(c) = c.gpus > 0 && k.has(c.accelerator);

local tolerations(c) =
  k.listIf(c.gpus > 0, [{ key: c.resource, operator: 'Exists', effect: 'NoSchedule' }] + c.cloud.gpu_tolerations)
  + k.listIf(c.spot, c.cloud.spot_tolerations)
  + c.tolerations;

{
  cloud(cloud)::
    if std.isObject(cloud) then completed(cloud)
    else if std.asciiLower(cloud) in clouds then completed(clouds[std.asciiLower(cloud)])
    else error 'unknown cloud ' + cloud + '. Known: ' + std.join(', ', std.objectFields(clouds)) + '.',

  // The parameters with their cloud looked up, once it has agreed to them.
  resolve(given, diskBytes)::
    local cloud = $.cloud(given.cloud), device = deviceOf(given.gpu_resource, cloud);
    local c = given { cloud: cloud, device: device, disk_bytes: diskBytes };
    local resource = if std.length(std.split(given.gpu_resource, '/')) == 2 then device else cloud.resource(c);
    local problems =
      k.listIf(c.workers < 1, ['workers must be 1 or more.'])
      + k.listIf(c.workers > 4096, ['workers can be at most 4096, as each pod is told the names of all.'])
      + k.listIf(std.count(cloud.caches, c.cache) == 0, [
        'this cloud does not allow cache=' + c.cache + '. Use ' + std.join(' or ', cloud.caches) + '.',
      ])
      + k.listIf(c.spot && !k.has(cloud.spot_labels), [
        'this cloud has no label for spot nodes. Use node_selector and tolerations in place of spot.',
      ])
      + k.listIf(namesModel(c) && !k.has(cloud.model_labels(c)) && !k.has(c.machine_type), [
        'this cloud has no label for accelerator=' + c.accelerator + '. Choose the nodes with machine_type, or '
        + 'leave accelerator empty and use node_selector.',
      ])
      + cloud.problems(c);
    if k.has(problems) then error std.join(' ', problems) else c { resource: resource },

  // For a pod that holds no data. It may share the workers' nodes, as the cluster may have no others.
  anywhere(c):: k.field('nodeSelector', c.node_selector) + k.field('tolerations', tolerations(c)),

  // For a pod that belongs on the workers' nodes, whether or not it claims their GPUs.
  worker(c)::
    local cloud = c.cloud;
    local needs = required([
      k.listIf(namesModel(c), cloud.model_labels(c)),
      k.listIf(c.spot, cloud.spot_labels),
    ]);
    local ssd = k.or(c.ssd_label, cloud.ssd_label);
    local preferred =
      // A field selector takes one node's name at a time.
      [
        { weight: 100, preference: { matchFields: [{ key: 'metadata.name', operator: 'In', values: [node] }] } }
        for node in c.preferred_nodes
      ]
      + k.listIf(k.has(ssd) && c.cache != 'local-pv' && !k.has(c.data_volume), [
        { weight: 50, preference: { matchExpressions: [k.hasLabel(ssd)] } },
      ]);
    k.field(
      'nodeSelector',
      needs.selector
      + k.objectIf(c.gpus > 0, cloud.gpu_selector(c))
      + k.objectIf(k.has(c.machine_type), cloud.machine_selector(c))
      + c.node_selector,
    )
    + k.field('tolerations', tolerations(c))
    + k.field('affinity', k.field(
      'nodeAffinity', needs.affinity + k.field('preferredDuringSchedulingIgnoredDuringExecution', preferred)
    )),
}
