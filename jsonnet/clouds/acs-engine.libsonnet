// Kubernetes 1.6 to 1.9 had no device plugins: the drivers come from the node.
{
  description: 'Azure acs-engine, for rendering only: its Kubernetes is too old for the agent',
  gpu_resource: 'alpha.kubernetes.io/nvidia-gpu',
  driver_mounts:: [{ host: '/usr/local/nvidia', path: '/usr/local/nvidia' }],
  driver_env:: { LD_LIBRARY_PATH: '/usr/local/nvidia/lib64:/usr/local/nvidia/lib:/usr/local/cuda/lib64' },

  machine_selector(c):: { 'beta.kubernetes.io/instance-type': c.machine_type },
}
