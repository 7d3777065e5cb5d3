{
  description: "Any other cluster, with NVIDIA's device plugin or another vendor's",
  // Set by GPU Feature Discovery, to a product name such as NVIDIA-A100-SXM4-80GB.
  accelerator_labels: ['nvidia.com/gpu.product'],
  ssd_label: 'forestage/local-ssd=true',
}
