// No label holds the GPU's model here, but the machine's size tells it.
local sizes = {
  a100: ['NC24ads_A100_v4', 'NC48ads_A100_v4', 'NC96ads_A100_v4', 'ND96asr_v4', 'ND96amsr_A100_v4'],
  h100: ['NC40ads_H100_v5', 'NC80adis_H100_v5', 'ND96isr_H100_v5'],
  h200: ['ND96isr_H200_v5'],
  t4: ['NC4as_T4_v3', 'NC8as_T4_v3', 'NC16as_T4_v3', 'NC64as_T4_v3'],
};

{
  description: 'Azure Kubernetes Service',
  signature: { provider_id: 'azure://', labels: ['kubernetes.azure.com/cluster'] },
  gpu_tolerations: [{ key: 'sku', operator: 'Equal', value: 'gpu', effect: 'NoSchedule' }],
  spot_labels: ['kubernetes.azure.com/scalesetpriority=spot'],
  spot_tolerations: [{ key: 'kubernetes.azure.com/scalesetpriority', operator: 'Equal', value: 'spot', effect: 'NoSchedule' }],

  model_labels(c)::
    if c.machine_type != '' then []
    else ['node.kubernetes.io/instance-type=Standard_' + size for size in std.get(sizes, self.bare_model(c), [])],
  gpu_selector(c):: if std.startsWith(c.device, 'nvidia.com/') then { 'kubernetes.azure.com/accelerator': 'nvidia' } else {},
  problems(c):: if c.gpus > 8 && c.device == 'nvidia.com/gpu' then ['no AKS node has gpus=' + c.gpus + '. Use more workers.'] else [],
}
