// The room in GiB that a pod gets on local SSD, by its number of GPUs, from GKE's "Resource requests in Autopilot".
local builtIn = {
  'nvidia-a100-80gb': { '1': 280, '2': 585, '4': 1220, '8': 2540 },
  'nvidia-b200': { '8': 10240 },
  'nvidia-h100-80gb': { '8': 5250 },
  'nvidia-h100-mega-80gb': { '8': 5250 },
  'nvidia-h200-141gb': { '8': 10240 },
};
local onRequest = {
  // Not published. An L4 comes with one SSD, as an A100 80 GB does. A larger pod goes on the boot disk.
  'nvidia-l4': { '1': 280, '2': 585, '4': 1220, '8': 2540 },
  'nvidia-rtx-pro-6000': { '1': 1500, '2': 3072, '4': 6144, '8': 12288 },
};
local room(table, model, gpus) = std.get(std.get(table, model, {}), std.toString(gpus), 0);

(import 'gke.libsonnet') + {
  description: 'Google Kubernetes Engine, Autopilot',
  signature+: { node_name: 'gk3-' },
  caches: ['emptydir'],
  ssd_label: '',
  // Here safe-to-evict asks for an extended-duration pod, which has quotas and rules of its own.
  pod_annotations: {},
  // Autopilot may hold a container to its request, which would slow the prefetch.
  agent_resources: { requests: { cpu: '1', memory: '1Gi' } },

  // The SSD selector is refused for the models that always have SSDs.
  gpu_selector(c)::
    super.gpu_selector(c)
    + if c.disk_bytes > 0 && c.disk_bytes <= room(onRequest, self.model(c), c.gpus) * 1073741824
    then { 'cloud.google.com/gke-ephemeral-storage-local-ssd': 'true' } else {},
  machine_selector(c):: if c.gpus > 0 then {} else { 'cloud.google.com/machine-family': std.split(c.machine_type, '-')[0] },

  max_disk_gib(c)::
    local ssd = room(builtIn, self.model(c), c.gpus);
    local wholeNode = c.gpus > 0 || c.machine_type != '' || 'cloud.google.com/machine-family' in c.node_selector
                      || 'cloud.google.com/compute-class' in c.node_selector;
    if ssd > 0 then ssd else if wholeNode then super.max_disk_gib(c) else 10,

  problems(c)::
    local model = self.model(c);
    if c.gpus > 0 && c.accelerator == '' && !('cloud.google.com/gke-accelerator' in c.node_selector) then
      ['Autopilot needs the model of the GPUs. Set accelerator, for example to l4.']
    else if self.named_gpu(c) && (model == 'nvidia-tesla-v100' || model == 'nvidia-tesla-p4') then
      ['Autopilot does not offer ' + model + '. Choose another accelerator.']
    else if self.named_gpu(c) && model in self.models && std.count(self.models[model].counts, c.gpus) == 0 then
      ['Autopilot gives ' + model + ' in counts of ' + self.models[model].counts + ', not gpus=' + c.gpus + '.']
    else super.problems(c),
}
