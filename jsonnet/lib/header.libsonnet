// Reads a prototype's parameters from its own header, so that plain `jsonnet` has the same defaults as forestage.
local shared = {
  cloud: importstr '../params/cloud.params',
  fetch: importstr '../params/fetch.params',
  job: importstr '../params/job.params',
  mpi: importstr '../params/mpi.params',
  object: importstr '../params/object.params',
  runtime: importstr '../params/runtime.params',
  torch: importstr '../params/torch.params',
};

// Every other type is text.
local jsonTypes = { array: 'array', boolean: 'boolean', count: 'number', jsonnet: 'object', map: 'object', number: 'number', object: 'object', strings: 'array' };

local parse(text) = std.foldl(
  function(found, directive)
    local words = std.splitLimit(std.splitLimit(directive, '\n', 1)[0], ' ', 4);
    if words[0] == 'optionalParam' then
      local choices = std.split(words[2], '|');
      found + [{
        name: words[1],
        choices: if std.length(choices) > 1 then choices else [],
        default: if words[2] in jsonTypes || words[3] == '""' then std.parseJson(words[3]) else words[3],
        type: if words[2] in jsonTypes then jsonTypes[words[2]] else 'string',
        whole: words[2] == 'count',
      }]
    else if words[0] == 'param' then
      found + [{ name: words[1], default: error words[1] + ' is required.' }]
    else if words[0] == 'paramsFrom' then found + parse(shared[words[1]])
    else found,
  std.split(text, '// @'),
  [],
);

local checked(param, value) =
  if !('type' in param) || std.isFunction(value) then value
  else if param.name == 'cloud' && std.isObject(value) then value
  else if std.type(value) != param.type then
    error param.name + ' must be of type ' + param.type + ', not ' + std.type(value) + '.'
  else if param.whole && (value < 0 || std.floor(value) != value) then
    error param.name + ' must be a whole number, 0 or more, not ' + value + '.'
  else if std.length(param.choices) > 0 && std.count(param.choices, value) == 0 then
    error param.name + ' must be one of ' + std.join(', ', param.choices) + ', not ' + value + '.'
  else value;

{
  defaults(text):: { [param.name]: param for param in parse(text) },

  // The given parameters over the defaults. An empty string or null counts as not given.
  apply(defaults, params)::
    local unknown = [name for name in std.objectFields(params) if !(name in defaults)];
    local given(name) =
      name in params && std.type(params[name]) != 'null' && (!std.isString(params[name]) || std.length(params[name]) > 0);
    assert std.length(unknown) == 0 : 'unknown parameter: ' + std.join(', ', unknown);
    // Array elements are evaluated once; an object's fields are evaluated at every use.
    local values = [
      [name, if given(name) then checked(defaults[name], params[name]) else defaults[name].default]
      for name in std.objectFields(defaults)
    ];
    { [value[0]]: value[1] for value in values },
}
