// Small pieces that every prototype needs.
local isEmpty(value) = std.length(value) == 0;

local amount(text, units) =
  local count = std.length(text);
  local ends = [unit for unit in std.objectFields(units) if std.endsWith(text, unit)];
  local number = if isEmpty(ends) then text else std.substr(text, 0, count - std.length(ends[0]));
  if count == 0 then 0
  else if isEmpty(number) || number[std.length(number) - 1] > '9' then
    error text + ' is not a number followed by one of ' + std.join(', ', std.objectFields(units)) + '.'
  else std.parseJson(number) * if isEmpty(ends) then 1 else units[ends[0]];

local sizeUnits = { k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, Ki: 1024, Mi: 1048576, Gi: 1073741824, Ti: 1099511627776, Pi: 1125899906842624 };

// Objects merge field by field, and null removes a field. Lists of containers, volumes, mounts or variables
// merge item by item; any other list is replaced.
local merge(base, patch) =
  local key(item) = if 'mountPath' in item then item.mountPath else item.name;
  local keyed(list) =
    std.isArray(list) && !isEmpty(list)
    && std.all([std.isObject(item) && ('name' in item || 'mountPath' in item) for item in list]);
  if std.isObject(base) && std.isObject(patch) then
    {
      [name]:
        if !(name in patch) then base[name]
        else if name in base then merge(base[name], patch[name])
        else patch[name]
      for name in std.objectFields(base + patch)
      if !(name in patch) || std.type(patch[name]) != 'null'
    }
  else if keyed(base) && keyed(patch) then
    [std.foldl(merge, [new for new in patch if key(new) == key(old)], old) for old in base]
    + [new for new in patch if isEmpty([old for old in base if key(old) == key(new)])]
  else patch;

{
  has(value):: !isEmpty(value),
  or(value, fallback):: if isEmpty(value) then fallback else value,
  field(name, value):: if isEmpty(value) then {} else { [name]: value },
  objectIf(condition, value):: if condition then value else {},
  listIf(condition, value):: if condition then value else [],

  bytes(size):: amount(size, sizeUnits),
  seconds(duration):: std.ceil(amount(duration, { s: 1, m: 60, h: 3600, d: 86400 })),

  // kubelet would expand $(NAME) in a command, an argument or a variable's value.
  literal(text):: std.strReplace(text, '$', '$$'),
  env(name, value):: { name: name, value: $.literal(value) },
  fieldEnv(name, path):: { name: name, valueFrom: { fieldRef: { fieldPath: path } } },

  // A node label written as key=value, or as a key with any value.
  hasLabel(text)::
    local parts = std.splitLimit(text, '=', 1);
    if std.length(parts) == 1 then { key: text, operator: 'Exists' }
    else { key: parts[0], operator: 'In', values: [parts[1]] },

  metadata(c, labels={}, annotations={})::
    { name: c.name }
    + $.field('namespace', c.namespace)
    + $.field('labels', c.labels + labels)
    + $.field('annotations', c.annotations + annotations)
    + $.objectIf('owner' in c && !isEmpty(c.owner), {
      assert 'name' in c.owner && 'uid' in c.owner : 'owner needs a name and a uid.',
      ownerReferences: [{ apiVersion: 'batch/v1', kind: 'Job', name: c.owner.name, uid: c.owner.uid }],
    }),

  // `spec+:` and plain JSON both patch. A function gets the object and returns whatever it likes.
  mix(object, mixin)::
    if std.isFunction(mixin) then mixin(object)
    else if !std.isObject(mixin) then error 'a mixin must be an object or a function, not ' + std.type(mixin) + '.'
    else if isEmpty(mixin) then object
    else merge(object, object + mixin),
}
