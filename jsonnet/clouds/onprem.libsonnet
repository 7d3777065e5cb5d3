{
  description: "Any other cluster, with NVIDIA's device plugin or another vendor's",
  // Set by GPU Feature Discovery, to a product name such as NVIDIA-A100-SXM4-80GB.
  accelerator_labels: ['nvidia.com/gpu.product'],
  ssd_label: 'forestage/local-ssd=true',

  // A short name such as l4 would match no node, and the job would wait for ever.
  problems(c)::
    if c.gpus > 0 && c.accelerator != '' && std.asciiLower(c.accelerator) == c.accelerator then
      ['here accelerator is a product name such as NVIDIA-L4, as `kubectl get nodes -L nvidia.com/gpu.product` shows it.']
    else [],
}
