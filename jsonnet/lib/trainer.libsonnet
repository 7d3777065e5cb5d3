// What a TrainJob and its runtime have to agree on.
{
  // Raise it whenever a job rendered now would not work with a runtime rendered before, or the other way round.
  version: { 'forestage/runtime-version': '1' },
  job: 'node',
  name(c):: 'forestage-' + c.framework,
  kind(c):: if c.runtime_scope == 'cluster' then 'ClusterTrainingRuntime' else 'TrainingRuntime',

  // A TrainJob can add only one mount of a volume. So the runtime mounts the links to all inputs, and a job that has
  // some mounts the cache where those relative links lead.
  inputsPath: '/forestage/pods/own/inputs',
  cachePath: '/forestage/cache',
}
