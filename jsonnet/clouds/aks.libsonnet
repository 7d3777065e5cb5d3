// No label holds the GPU's model here, but the machine's size tells it. Each size has this many GPUs.
local a100With80 = { NC24ads_A100_v4: 1, NC48ads_A100_v4: 2, NC96ads_A100_v4: 4, ND96amsr_A100_v4: 8 };
local sizes = {
  a100: a100With80 { ND96asr_v4: 8 },
  h100: { NC40ads_H100_v5: 1, NC80adis_H100_v5: 2, ND96isr_H100_v5: 8 },
  h200: { ND96isr_H200_v5: 8 },
  t4: { NC4as_T4_v3: 1, NC8as_T4_v3: 1, NC16as_T4_v3: 1, NC64as_T4_v3: 4 },
};
local sizesOf(c) =
  if c.cloud.bare_model(c) == 'a100' && std.endsWith(std.asciiLower(c.accelerator), '80gb') then a100With80
  else std.get(sizes, c.cloud.bare_model(c), {});
local wholeGpus(c) = if c.device == 'nvidia.com/gpu' then c.gpus else 0;

{
  description: 'Azure Kubernetes Service',
  signature: { provider_id: 'azure://', labels: ['kubernetes.azure.com/cluster'] },
  gpu_tolerations: [{ key: 'sku', operator: 'Equal', value: 'gpu', effect: 'NoSchedule' }],
  spot_labels: ['kubernetes.azure.com/scalesetpriority=spot'],
  spot_tolerations: [{ key: 'kubernetes.azure.com/scalesetpriority', operator: 'Equal', value: 'spot', effect: 'NoSchedule' }],

  model_labels(c)::
    if c.machine_type != '' then []
    else ['node.kubernetes.io/instance-type=Standard_' + size for size in std.objectFields(sizesOf(c))],
  gpu_selector(c):: if std.startsWith(c.device, 'nvidia.com/') then { 'kubernetes.azure.com/accelerator': 'nvidia' } else {},
  problems(c)::
    local size = std.strReplace(c.machine_type, 'Standard_', '');
    local named = [model[size] for model in std.objectValues(sizes) if size in model];
    local counts = if named != [] then named else std.objectValues(sizesOf(c)), most = if counts == [] then 8 else std.foldl(std.max, counts, 0);
    if wholeGpus(c) > most then ['no such AKS node has gpus=' + c.gpus + ', only up to ' + most + '. Use more workers.'] else [],
}
