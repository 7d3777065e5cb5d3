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

  model(c):: self.bare_model(c),

  problems(c):: if c.gpus > 16 && c.device == 'nvidia.com/gpu' then ['no EKS node has gpus=' + c.gpus + '. Use more workers.'] else [],
}
