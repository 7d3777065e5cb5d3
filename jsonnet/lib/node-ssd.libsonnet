// The objects of the node-ssd prototype. `c` holds its parameters, with the cloud's defaults filled in.
local k = import 'helpers.libsonnet';
local script = importstr 'node-ssd.sh';

local isLabel(name) =
  name != '' && std.length(name) <= 63 && std.stripChars(name, '-') == name
  && std.stripChars(name, 'abcdefghijklmnopqrstuvwxyz0123456789-') == '';

function(c)
  local nodesWith(label) = { nodeSelectorTerms: [{ matchExpressions: [k.hasLabel(label)] }] };
  local mount = std.rstripChars(c.mount_path, '/');
  local folder = mount + '/volumes';
  local provisioned = c.provisioner_image != '';
  local labels = { 'app.kubernetes.io/name': c.name, 'app.kubernetes.io/managed-by': 'forestage' };
  local object(apiVersion, kind, name=c.name) = { apiVersion: apiVersion, kind: kind, metadata: { name: name, labels: labels } };
  local namespaced = { metadata+: { namespace: c.namespace } };
  local small = { requests: { cpu: '10m', memory: '32Mi' } };

  // An init container runs again when the node reboots, and the pod is Ready only once it has succeeded.
  local setUp = {
    name: 'set-up',
    image: c.image,
    command: ['nsenter', '--target=1', '--mount', '--', 'bash', '-c', k.literal(script), 'node-ssd'],
    args: std.map(k.literal, [mount, std.toString(c.volumes), std.join(' ', c.namespaces)] + c.devices),
    securityContext: { privileged: true, runAsUser: 0 },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    resources: small,
  };

  local idle = {
    name: 'idle',
    image: c.image,
    command: ['sh', '-c', 'while sleep 3600; do :; done'],
    securityContext: { runAsUser: 65534, allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
    resources: small,
  };

  local daemonSet(pod) = object('apps/v1', 'DaemonSet') + namespaced + {
    spec: {
      selector: { matchLabels: labels },
      template: {
        metadata: { labels: labels },
        spec: {
          affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: nodesWith(c.ssd_label) } },
          // GPU and Spot nodes are tainted.
          tolerations: [{ operator: 'Exists' }],
          hostPID: true,
          initContainers: [setUp],
        } + pod,
      },
    },
  };

  local storageClass = object('storage.k8s.io/v1', 'StorageClass') + {
    provisioner: 'kubernetes.io/no-provisioner',
    volumeBindingMode: 'WaitForFirstConsumer',
    // Only the provisioner can wipe a released volume and offer it again.
    reclaimPolicy: if provisioned then 'Delete' else 'Retain',
  };

  local volume(node, index) = object('v1', 'PersistentVolume', std.join('-', [c.name, node, std.toString(index)])) + {
    spec: {
      storageClassName: c.name,
      capacity: { storage: c.volume_size },
      accessModes: ['ReadWriteOnce'],
      persistentVolumeReclaimPolicy: 'Retain',
      'local': { path: folder + '/' + index },
      nodeAffinity: { required: nodesWith('kubernetes.io/hostname=' + node) },
    },
  };

  local withProvisioner = [
    object('v1', 'ServiceAccount') + namespaced,
    object('rbac.authorization.k8s.io/v1', 'ClusterRole') + { rules: [
      { apiGroups: [''], resources: ['persistentvolumes'], verbs: ['get', 'list', 'watch', 'create', 'delete'] },
      { apiGroups: ['storage.k8s.io'], resources: ['storageclasses'], verbs: ['get', 'list', 'watch'] },
      { apiGroups: ['', 'events.k8s.io'], resources: ['events'], verbs: ['watch', 'create', 'update', 'patch'] },
      { apiGroups: [''], resources: ['nodes'], verbs: ['get'] },
    ] },
    object('rbac.authorization.k8s.io/v1', 'ClusterRoleBinding') + {
      roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: c.name },
      subjects: [{ kind: 'ServiceAccount', name: c.name, namespace: c.namespace }],
    },
    object('v1', 'ConfigMap') + namespaced + {
      data: { storageClassMap: std.manifestJsonMinified({ [c.name]: { hostDir: folder, mountDir: folder } }) },
    },
    daemonSet({
      serviceAccountName: c.name,
      containers: [{
        name: 'provisioner',
        image: c.provisioner_image,
        env: [
          { name: 'MY_NODE_NAME', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } },
          { name: 'MY_NAMESPACE', valueFrom: { fieldRef: { fieldPath: 'metadata.namespace' } } },
        ],
        securityContext: { privileged: true },
        resources: small,
        volumeMounts: [
          { name: 'config', mountPath: '/etc/provisioner/config', readOnly: true },
          { name: 'volumes', mountPath: folder, mountPropagation: 'HostToContainer' },
        ],
      }],
      // No hostPath type: it would be checked before the init container has made the folder.
      volumes: [{ name: 'config', configMap: { name: c.name } }, { name: 'volumes', hostPath: { path: folder } }],
    }),
  ];

  local withListedNodes =
    [volume(node, index) for node in std.set(c.nodes) for index in std.range(0, c.volumes - 1)]
    + [daemonSet({ automountServiceAccountToken: false, containers: [idle] })];

  assert isLabel(c.name) : 'name must be lower-case letters, digits and dashes, got ' + c.name;
  assert std.startsWith(mount, '/') : 'mount_path must be an absolute path below /, got ' + c.mount_path;
  assert c.devices != [] : 'devices is required on this cloud: patterns that match only the local SSDs';
  assert std.all([std.startsWith(d, '/') for d in c.devices]) : 'devices must be absolute paths, got ' + c.devices;
  assert std.all(std.map(isLabel, c.namespaces)) : 'namespaces must be names of namespaces, got ' + c.namespaces;
  assert c.volumes <= 1000 : 'volumes is at most 1000, got ' + c.volumes;
  assert !provisioned || c.nodes == [] : 'set nodes or provisioner_image, not both: each volume would be offered twice';
  if provisioned then [storageClass] + withProvisioner
  else (if c.nodes != [] then [storageClass] else []) + withListedNodes
