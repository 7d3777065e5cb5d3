// @apiVersion 0.1
// @name io.forestage.node-ssd
// @shortDescription Stripes, formats and mounts the raw local SSDs of each node
// @description A privileged DaemonSet, for an administrator to apply once. It makes one filesystem of each
// node's raw local SSDs, with a folder for each namespace's local-pv cache, and can offer further folders as
// ordinary local PersistentVolumes. It never formats a device that is in use or holds anything else.
// @optionalParam name string forestage-ssd The name of the DaemonSet and of the StorageClass.
// @optionalParam namespace string kube-system Where the DaemonSet runs. It must admit privileged pods.
// @optionalParam cloud string gke Gives the defaults of devices and ssd_label.
// @optionalParam image string debian:12-slim Any image with nsenter and sh. The other tools are the node's own.
// @optionalParam devices strings [] Shell patterns for the SSDs on the node. On gke and eks, the local SSDs.
// @optionalParam ssd_label string "" The label of the nodes to set up, as key=value or key. By default the cloud's.
// @optionalParam mount_path string /mnt/disks/forestage Where the filesystem is mounted on the node.
// @optionalParam namespaces strings ["kubeflow"] The namespaces that use the local-pv cache.
// @optionalParam volumes count 1 How many ordinary volumes each node has. They share its space.
// @optionalParam nodes strings [] Hostname labels of nodes whose volumes are rendered as PersistentVolumes.
// @optionalParam volume_size size 350Gi The capacity that each of those states. It is not enforced.
// @optionalParam provisioner_image string "" The local static provisioner, to offer the volumes of every node.
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local objects = import '../lib/node-ssd.libsonnet';
local placement = import '../lib/placement.libsonnet';
local defaults = header.defaults(importstr 'node-ssd.jsonnet');

// By the provider's id. These links name local SSDs and never a network disk.
local localSsds = {
  'aws://': ['/dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*'],
  'gce://': ['/dev/disk/by-id/google-local-ssd-block*'],
};

function(params)
  local c = header.apply(defaults, params), cloud = placement.cloud(c.cloud);
  assert std.count(cloud.caches, 'local-pv') > 0 : 'this cloud, like GKE Autopilot, has no local volumes.';
  objects(c {
    devices: k.or(c.devices, std.get(localSsds, cloud.signature.provider_id, [])),
    ssd_label: k.or(c.ssd_label, cloud.raw_ssd_label),
  })
