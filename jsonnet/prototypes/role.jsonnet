// @apiVersion 0.1
// @name io.forestage.role
// @shortDescription The permissions that a pipeline's service account may lack
// @description A Role with all that forestage's steps do in a namespace, bound to one service account.
// @optionalParam name string forestage The name of the Role and its binding.
// @optionalParam service_account string pipeline-runner The account that the steps run as. In a Kubeflow profile it
// is default-editor.
// @optionalParam cluster_runtimes boolean false Also let it read ClusterTrainingRuntimes, through a ClusterRole.
// @paramsFrom object
local header = import '../lib/header.libsonnet';
local k = import '../lib/helpers.libsonnet';
local defaults = header.defaults(importstr 'role.jsonnet');

local rbac = 'rbac.authorization.k8s.io';
local read = ['get', 'list', 'watch'], manage = read + ['create', 'patch', 'delete'];
local rule(group, resources, verbs) = { apiGroups: [group], resources: resources, verbs: verbs };

function(params)
  local c = header.apply(defaults, params);
  local grant(kind, where, rules) = [
    k.mix({ apiVersion: rbac + '/v1', kind: kind, metadata: k.metadata(where), rules: rules }, c.mixin),
    {
      apiVersion: rbac + '/v1',
      kind: kind + 'Binding',
      metadata: k.metadata(where),
      roleRef: { apiGroup: rbac, kind: kind, name: where.name },
      subjects: [{ kind: 'ServiceAccount', name: c.service_account } + k.field('namespace', c.namespace)],
    },
  ];
  assert !c.cluster_runtimes || k.has(c.namespace) : 'cluster_runtimes needs the namespace of the service account.';
  grant('Role', c, [
    rule('', ['pods', 'pods/log', 'events', 'persistentvolumeclaims'], read),
    rule('batch', ['jobs'], manage),
    rule('kubeflow.org', ['mpijobs', 'tfjobs', 'pytorchjobs'], manage),
    rule('trainer.kubeflow.org', ['trainjobs'], manage),
    rule('trainer.kubeflow.org', ['trainingruntimes'], read),
  ]) + k.listIf(c.cluster_runtimes, grant('ClusterRole', c { name: c.name + '-' + c.namespace, namespace: '' }, [
    rule('trainer.kubeflow.org', ['clustertrainingruntimes'], read),
  ]))
