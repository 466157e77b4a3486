# A backend's test, tester and `torchstone` command. settings.nix lists what `given` may hold.
given:
let
  settings = import ./settings.nix given;
  inherit (settings) name;
  source = import ./source.nix;
  executable = import ./executable.nix settings;
  judge = import ./judge.nix settings command;
  command = executable "torchstone" null;

  option =
    flag: value:
    if value == null then
      [ ]
    else
      [
        flag
        value
      ];

  backendOptions =
    option "--backend" settings.device
    ++ builtins.concatMap (option "--import") settings.modules
    ++ option "--profile" settings.profile;

  doors = program: arguments: rec {
    tester = executable program arguments;
    test = judge tester;
  };

  # The whole backend if `suite` is null.
  run =
    program: suite:
    doors program (
      [ "run" ]
      ++ backendOptions
      ++ option "--level" settings.level
      ++ option "--suite" suite
      ++ settings.args
    );

  whole = run "torchstone-${name}" null;

  suiteNames = builtins.filter (suite: suite != "nvidia" || settings.isCuda) source.suiteNames;

  suite =
    suiteName:
    if whole.test ? ${suiteName} || builtins.elem suiteName reserved then
      throw "suites/${suiteName} needs another name: `tests.${name}.${suiteName}` means something else"
    else
      {
        name = suiteName;
        value = run "torchstone-${name}-${suiteName}" suiteName;
      };

  reserved = [
    "environment"
    "install"
    "metadata"
    "outputs"
    "override"
    "python"
    "requiredSystemFeatures"
    "upstream"
  ];

  pairs = builtins.listToAttrs (map suite suiteNames) // {
    upstream = doors "torchstone-${name}-upstream" (
      [ "upstream" ]
      ++ backendOptions
      ++ option "--tests" "${import ./upstream.nix settings}/test"
      ++ settings.upstreamArgs
    );
  };

  # These need no device, and have no tester.
  inspections = {
    install = import ./audit.nix settings command;
    metadata = import ./metadata.nix given (builtins.attrNames pairs);
  };

  tree =
    door: more:
    let
      overridable =
        select: node: node // { override = changes: select (import ./. (given // changes)).${door}; };
      children = builtins.mapAttrs (_: pair: pair.${door}) pairs // more;
    in
    overridable (root: root) whole.${door}
    // builtins.mapAttrs (child: overridable (root: root.${child})) children;
in
{
  test = tree "test" inspections;
  tester = tree "tester" { };
  inherit command;
}
