// @apiVersion 0.1
// @name io.forestage.local-pv
// @shortDescription One namespace's volume and claim for cache=local-pv
// @description A PersistentVolume for the same folder on every node with local SSD, reserved for one namespace's
// claim. The folder has to exist on the nodes; node-ssd makes it.
// @paramsFrom object
// @paramsFrom cloud
// @optionalParam size size 375Gi The capacity that the volume states. Kubernetes does not enforce it.
local agent = import '../lib/agent.libsonnet';
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local placement = import '../lib/placement.libsonnet';
local defaults = header.defaults(importstr 'local-pv.jsonnet');

function(params)
  local given = header.apply(defaults, params);
  local c = given { namespace: k.or(given.namespace, 'default') }, cloud = placement.cloud(c.cloud);
  local volume = agent.claim + '-' + c.namespace;
  // With no class, and each naming the other, no other claim can take the volume.
  local shared = { accessModes: ['ReadWriteMany'], storageClassName: '' };
  assert std.count(cloud.caches, 'local-pv') > 0 : 'this cloud does not allow cache=local-pv.';
  [
    k.mix({
      apiVersion: 'v1',
      kind: 'PersistentVolume',
      metadata: k.metadata(c { name: volume, namespace: '' }),
      spec: shared {
        capacity: { storage: c.size },
        claimRef: { name: agent.claim, namespace: c.namespace },
        'local': { path: agent.cacheFolder(c, '/mnt/disks/forestage/cache') },
        nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [k.hasLabel(k.or(c.ssd_label, cloud.raw_ssd_label))] }] } },
        persistentVolumeReclaimPolicy: 'Retain',
      },
    }, c.mixin),
    {
      apiVersion: 'v1',
      kind: 'PersistentVolumeClaim',
      metadata: k.metadata(c { name: agent.claim }),
      spec: shared { resources: { requests: { storage: c.size } }, volumeName: volume },
    },
  ]
