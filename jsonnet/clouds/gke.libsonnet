// The GPU counts that a node comes with, and the room in GiB for an emptyDir where the local SSDs are built in.
local models = {
  'nvidia-a100-80gb': { counts: [1, 2, 4, 8], ssd: 2600 },
  'nvidia-b200': { counts: [8], ssd: 10700 },
  'nvidia-gb200': { counts: [4], ssd: 10700 },
  'nvidia-h100-80gb': { counts: [1, 2, 4, 8], ssd: 5300 },
  'nvidia-h100-mega-80gb': { counts: [8], ssd: 5300 },
  'nvidia-h200-141gb': { counts: [8], ssd: 10700 },
  'nvidia-l4': { counts: [1, 2, 4, 8] },
  'nvidia-rtx-pro-6000': { counts: [1, 2, 4, 8] },
  'nvidia-tesla-a100': { counts: [1, 2, 4, 8, 16] },
  'nvidia-tesla-p4': { counts: [1, 2, 4] },
  'nvidia-tesla-t4': { counts: [1, 2, 4] },
  'nvidia-tesla-v100': { counts: [1, 2, 4, 8] },
};
local isMig(c) = std.startsWith(c.device, 'nvidia.com/mig-');

{
  description: 'Google Kubernetes Engine, Standard',
  signature: { provider_id: 'gce://', labels: ['cloud.google.com/gke-nodepool'] },
  credentials: "Workload Identity: grant the pods' Kubernetes service account roles/storage.objectUser on the buckets.",
  spot_labels: ['cloud.google.com/gke-spot=true'],
  spot_tolerations: [{ key: 'cloud.google.com/gke-spot', operator: 'Equal', value: 'true', effect: 'NoSchedule' }],
  ssd_label: 'cloud.google.com/gke-ephemeral-storage-local-ssd=true',
  raw_ssd_label: 'cloud.google.com/gke-local-nvme-ssd=true',
  host_path: '/mnt/stateful_partition/kube-ephemeral-ssd/forestage',

  // GKE offers a MIG slice as one GPU, on nodes that are labelled with its size.
  resource(c):: if isMig(c) then 'nvidia.com/gpu' else c.device,
  gpu_selector(c)::
    if isMig(c) && c.resource != c.device then { 'cloud.google.com/gke-gpu-partition-size': std.split(c.device, 'mig-')[1] } else {},

  model(c)::
    local given = std.strReplace(std.asciiLower(c.accelerator), ' ', '-'), name = std.strReplace(given, 'nvidia-', '');
    local spellings = ['nvidia-' + name + end for end in ['-80gb', '-141gb']];
    ([full for full in ['nvidia-tesla-' + name, 'nvidia-' + name] + spellings if full in models] + [given])[0],

  model_labels(c)::
    ['cloud.google.com/gke-' + (if c.device == 'google.com/tpu' then 'tpu-' else '') + 'accelerator=' + self.model(c)],

  models:: models,
  named_gpu(c):: c.gpus > 0 && c.accelerator != '' && std.startsWith(c.device, 'nvidia.com/'),
  max_disk_gib(c):: if self.named_gpu(c) then std.get(models[self.model(c)], 'ssd', 57344) else 57344,

  problems(c)::
    local model = self.model(c), counts = models[model].counts;
    if c.gpus > 0 && c.device == 'alpha.kubernetes.io/nvidia-gpu' then
      ['GKE does not offer alpha.kubernetes.io/nvidia-gpu. Leave gpu_resource empty, or use cloud=acs-engine.']
    else if self.named_gpu(c) && !(model in models) then
      ['GKE has no accelerator ' + c.accelerator + '. Known: ' + std.join(', ', std.objectFields(models))
       + '. Select a newer one with node_selector.']
    else if self.named_gpu(c) && c.gpus > counts[std.length(counts) - 1] then
      ['a GKE node has at most ' + counts[std.length(counts) - 1] + ' ' + model + ', not gpus=' + c.gpus
       + '. Use more workers.']
    else if c.gpus > 16 && !isMig(c) then ['no GKE node has gpus=' + c.gpus + '. Use more workers.']
    else if c.disk_bytes > self.max_disk_gib(c) * 1073741824 then
      ['data_size and output_size come to ' + std.ceil(c.disk_bytes / 1073741824) + ' GiB, and this cloud gives such a pod at most '
       + self.max_disk_gib(c) + ' GiB. Use shard=true with more workers, or a data_volume.']
    else [],
}
