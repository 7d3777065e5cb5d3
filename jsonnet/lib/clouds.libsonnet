// The clouds that plain `jsonnet` knows by name; it takes any other as an object, `cloud: import 'mine.libsonnet'`.
// forestage does not read this list: it makes one from the files in every clouds/ folder.
{
  'acs-engine': import '../clouds/acs-engine.libsonnet',
  aks: import '../clouds/aks.libsonnet',
  eks: import '../clouds/eks.libsonnet',
  gke: import '../clouds/gke.libsonnet',
  'gke-autopilot': import '../clouds/gke-autopilot.libsonnet',
  onprem: import '../clouds/onprem.libsonnet',
}
