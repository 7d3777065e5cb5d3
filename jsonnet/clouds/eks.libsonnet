{
  description: 'Amazon Elastic Kubernetes Service',
  signature: {
    provider_id: 'aws://',
    labels: ['eks.amazonaws.com/nodegroup', 'eks.amazonaws.com/compute-type', 'karpenter.k8s.aws/instance-family'],
  },
  // Karpenter and Auto Mode label the model. On a managed node group, use machine_type.
  accelerator_labels: ['karpenter.k8s.aws/instance-gpu-name', 'eks.amazonaws.com/instance-gpu-name'],
  spot_labels: ['eks.amazonaws.com/capacityType=SPOT', 'karpenter.sh/capacity-type=spot'],
  ssd_label: 'karpenter.k8s.aws/instance-local-nvme',
  host_path: '/mnt/k8s-disks/0/forestage',

  // The labels hold bare names: nvidia-h100-80gb is h100.
  model(c):: std.foldl(
    function(name, part) std.strReplace(name, part, ''),
    ['nvidia-', 'tesla-', '-mega', '-80gb', '-141gb'],
    std.asciiLower(c.accelerator),
  ),

  problems(c):: if c.gpus > 16 && c.device == 'nvidia.com/gpu' then ['no EKS node has gpus=' + c.gpus + '. Use more workers.'] else [],
}
