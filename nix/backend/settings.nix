# What `lib.mkTests` and `override` take, checked and resolved. docs/downstream.md describes each.
{
  name,
  python,
  device ? null,
  modules ? [ ],
  profile ? null,
  level ? null,
  args ? [ ],
  wheels ? [ ],
  pythonPath ? [ ],
  programs ? [ ],
  environment ? { },
  label ? "",
  features ? [ ],
  shards ? 1,
  cudaSupport ? null,
  cudaCapabilities ? [ ],
  cudaForwardCompat ? false,
  upstreamTests ? null,
  upstreamArgs ? [ ],
  assertions ? { },
}:
let
  inherit (builtins) all isBool isList isString;

  strings = list: isList list && all isString list;
  matches = pattern: text: isString text && builtins.match pattern text != null;
  orElse = value: default: if value == null then default else value;

  stored = import ./profile.nix profile;
  chosenDevice = orElse device (stored.device or name);
  isCuda = matches "cuda(:[0-9]+)?" chosenDevice;
  usesCuda = orElse cudaSupport (isCuda || builtins.elem "cuda" features);

  unpack = import ../runtime/script.nix "wheels.py";
  unpackedWheels = import ../run-python.nix python "torchstone-${name}-wheels" unpack { inherit wheels; };

  rules = {
    "`name` must be letters, digits, - and _" = matches "[[:alnum:]_-]+" name;
    "`python` must be a derivation with bin/python" = python ? outPath && python ? system;
    "`args` must be a list of options, such as [ \"--op\" \"add\" ]" = isList args;
    "`upstreamArgs` must be a list of options, such as [ \"--file\" \"test_ops.py\" ]" = isList upstreamArgs;
    "`modules` must be a list of module names" = strings modules;
    "`features` must be a list of system features, such as [ \"cuda\" ]" = strings features;
    "`wheels`, `pythonPath` and `programs` must be lists" = all isList [
      wheels
      pythonPath
      programs
    ];
    "`shards` must be a whole number from 1" = builtins.isInt shards && shards >= 1;
    "`shards` cannot be combined with --shard in `args`" =
      shards == 1 || !isList args || !builtins.any (matches "--shard(=.*)?") args;
    "`cudaCapabilities` must be a list such as [ \"8.6\" \"9.0a\" ]" =
      isList cudaCapabilities && all (matches "[0-9]+\\.[0-9][af]?") cudaCapabilities;
    "`cudaSupport` and `cudaForwardCompat` must be true or false" =
      isBool (orElse cudaSupport false) && isBool cudaForwardCompat;
  };
  broken = builtins.filter (rule: !rules.${rule}) (builtins.attrNames rules);
in
if broken != [ ] then
  throw (builtins.concatStringsSep "\n" broken)
else
  {
    inherit
      name
      python
      modules
      level
      args
      programs
      label
      features
      shards
      isCuda
      cudaCapabilities
      cudaForwardCompat
      upstreamTests
      upstreamArgs
      assertions
      ;
    device = chosenDevice;
    profile = stored.file;
    cudaSupport = usesCuda;
    pythonPath = (if wheels == [ ] then [ ] else [ unpackedWheels ]) ++ pythonPath;
    environment = if builtins.isFunction environment then environment python else environment;
  }
