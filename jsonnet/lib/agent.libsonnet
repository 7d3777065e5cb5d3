// The agent's container, and the volume that it shares with the trainer.
local k = import 'helpers.libsonnet';

local podFile(name) = '"$FORESTAGE_NODE/pods/$FORESTAGE_POD_UID/' + name + '"';
local podUid = k.fieldEnv('FORESTAGE_POD_UID', 'metadata.uid');

local uri(name, text) =
  if !k.has(text) || std.startsWith(text, 'gs://') && std.length(text) > 5 then text
  else error name + ' must be a gs:// address, such as gs://bucket/folder, not ' + text + '.';

// Not std.rstripChars, which takes the C++ evaluator milliseconds.
local under(folder, name) =
  if std.endsWith(folder, '/') then under(std.substr(folder, 0, std.length(folder) - 1), name) else folder + '/' + name;

// The agent overfills this volume to have its pod evicted, which is its only way to end a job that cannot start.
local fuse = { name: 'forestage-fuse', mountPath: '/forestage/fuse' };
local hasFuse(c) = 'detached' in c && c.detached;

local secretKey(c) = (std.splitLimit(c.gcs_secret, '/', 1) + ['key.json'])[1];

{
  name:: 'forestage-agent',
  claim:: 'forestage-cache',
  podUid:: podUid,
  nodeMount:: { name: 'forestage', mountPath: '/forestage/node' },

  inputs(c)::
    assert !('data' in c.inputs && k.has(c.data)) : 'inputs has one named data, and data is set too. Rename it.';
    { [name]: uri('inputs.' + name, c.inputs[name]) for name in std.objectFields(c.inputs) if k.has(c.inputs[name]) }
    + k.field('data', uri('data', c.data)),

  // A shared cache is a folder per namespace, so that one team cannot read another's data.
  cacheFolder(c, fallback):: under(k.or(c.cache_path, fallback), k.or(c.namespace, 'default')),

  // FORESTAGE_AGENT, version 1. `more` is what only a training job has.
  settings(c, more={}):: {
    version: 1,
    run: if k.has(c.results) then under(uri('results', c.results), k.or(c.run, c.name)) else '',
    attempt: 1,
    replicas: [],
    inputs: $.inputs(c),
    code: if 'code' in c then uri('code', c.code) else '',
    shards: [],
    packs: uri('packs', c.packs),
    max_cache_size: c.max_cache_size,
    restore_from: if 'restore_from' in c then uri('restore_from', c.restore_from) else '',
    sync_interval: '60s',
    detached: false,
    dcgm_url: '',
    shared_cache: c.cache != 'emptydir',
  } + more,

  // Where the agent is. `index` is the pod's field that holds its number within its role.
  identity(role, index):: [
    k.env('FORESTAGE_NODE', $.nodeMount.mountPath),
    podUid,
    k.fieldEnv('FORESTAGE_POD_NAME', 'metadata.name'),
    k.fieldEnv('FORESTAGE_NODE_NAME', 'spec.nodeName'),
    k.env('FORESTAGE_ROLE', role),
    k.fieldEnv('FORESTAGE_INDEX', index),
  ],

  // What the agent is to do, and as whom.
  task(c, settings)::
    [k.env('FORESTAGE_AGENT', std.toString(settings))]
    + k.listIf(hasFuse(c), [k.env('FORESTAGE_FUSE', fuse.mountPath)])
    + k.listIf(k.has(c.storage_endpoint), [k.env('STORAGE_EMULATOR_HOST', c.storage_endpoint)])
    + k.listIf(k.has(c.gcs_secret), [k.env('GOOGLE_APPLICATION_CREDENTIALS', '/forestage/credentials/' + secretKey(c))]),

  mounts(c)::
    k.listIf(hasFuse(c), [fuse])
    + k.listIf(k.has(c.gcs_secret), [{ name: 'forestage-credentials', mountPath: '/forestage/credentials', readOnly: true }])
    + k.listIf(k.has(c.gcs_audience), [{ name: 'forestage-identity', mountPath: '/forestage/identity', readOnly: true }]),

  volumes(c)::
    assert !k.has(c.data_volume) || c.cache == 'emptydir' : 'a data volume belongs to one pod, so it needs cache=emptydir.';
    assert !k.has(c.data_volume) || std.objectFields(c.data_volume) == ['size', 'storage_class'] :
           'data_volume needs a storage_class and a size, and nothing else.';
    [{ name: 'forestage' } + (
      if c.cache == 'hostpath' then { hostPath: { path: $.cacheFolder(c, c.cloud.host_path), type: 'DirectoryOrCreate' } }
      else if c.cache == 'local-pv' then { persistentVolumeClaim: { claimName: $.claim } }
      else if k.has(c.data_volume) then { ephemeral: { volumeClaimTemplate: { spec: {
        accessModes: ['ReadWriteOnce'],
        storageClassName: c.data_volume.storage_class,
        resources: { requests: { storage: c.data_volume.size } },
      } } } }
      else { emptyDir: {} }
    )]
    + k.listIf(hasFuse(c), [{ name: fuse.name, emptyDir: { sizeLimit: '64Ki' } }])
    + k.listIf(k.has(c.gcs_secret), [{
      name: 'forestage-credentials',
      secret: { secretName: std.split(c.gcs_secret, '/')[0], items: [{ key: secretKey(c), path: secretKey(c) }] },
    }])
    + k.listIf(k.has(c.gcs_audience), [{
      name: 'forestage-identity',
      projected: { sources: [{ serviceAccountToken: { audience: c.gcs_audience, path: 'token' } }] },
    }]),

  container(c, env, mounts=[]):: {
    name: $.name,
    image: if k.has(c.agent_image) then c.agent_image else error "agent_image is required: forestage's own image.",
    command: ['forestage', 'agent'],
    env: env,
    resources: c.cloud.agent_resources,
    // Root reads what a trainer of any user wrote, whatever its mode.
    securityContext: { runAsUser: 0 },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: [$.nodeMount] + mounts,
  },

  sidecar:: {
    restartPolicy: 'Always',
    // Holds the trainer back for as long as the prefetch takes, up to a week.
    startupProbe: {
      exec: { command: ['sh', '-c', 'test -e ' + podFile('ready')] },
      periodSeconds: 1,
      timeoutSeconds: 10,
      failureThreshold: 604800,
    },
    // A sidecar gets its SIGTERM only after the trainer has gone. This hook runs at once, which lets the agent
    // end a trainer that would otherwise keep its GPUs for the whole grace period.
    lifecycle: { preStop: { exec: { command: ['sh', '-c', 'touch ' + podFile('stopping') + ' || true'] } } },
  },
}
