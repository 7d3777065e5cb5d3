// @apiVersion 0.1
// @name io.forestage.lease
// @shortDescription The owner whose expiry deletes a training job
// @description A batch Job that never has a pod. Whoever watches the training job keeps raising this Job's
// activeDeadlineSeconds. When nobody does, Kubernetes deletes it and all that it owns.
// @param name string The Job's name.
// @optionalParam seconds count 120 How long it lasts unless it is extended.
// @paramsFrom object
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local defaults = header.defaults(importstr 'lease.jsonnet');

function(params)
  local c = header.apply(defaults, params);
  assert c.seconds >= 1 : 'seconds must be 1 or more.';
  [k.mix({
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: k.metadata(c, { 'forestage/role': 'lease' }),
    spec: {
      activeDeadlineSeconds: c.seconds,
      completions: 1,
      parallelism: 0,
      ttlSecondsAfterFinished: 0,
      template: { spec: { restartPolicy: 'Never', containers: [{ name: 'never-started', image: 'never-pulled' }] } },
    },
  }, c.mixin)]
