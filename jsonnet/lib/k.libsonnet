// ksonnet generated a library of this name for each app, and most prototypes use only this one function of it.
// An app's own lib/k.libsonnet is found first.
{
  core:: { v1:: { list:: {
    new(items):: { apiVersion: 'v1', kind: 'List', items: if std.isArray(items) then items else [items] },
  } } },
}
