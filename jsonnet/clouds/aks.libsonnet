// No label holds the GPU's model here: choose it with machine_type.
{
  description: 'Azure Kubernetes Service',
  signature: { provider_id: 'azure://', labels: ['kubernetes.azure.com/cluster'] },
  gpu_tolerations: [{ key: 'sku', operator: 'Equal', value: 'gpu', effect: 'NoSchedule' }],
  spot_labels: ['kubernetes.azure.com/scalesetpriority=spot'],
  spot_tolerations: [{ key: 'kubernetes.azure.com/scalesetpriority', operator: 'Equal', value: 'spot', effect: 'NoSchedule' }],

  gpu_selector(c):: if std.startsWith(c.device, 'nvidia.com/') then { 'kubernetes.azure.com/accelerator': 'nvidia' } else {},
  problems(c):: if c.gpus > 8 && c.device == 'nvidia.com/gpu' then ['no AKS node has gpus=' + c.gpus + '. Use more workers.'] else [],
}
