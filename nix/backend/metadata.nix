# `tests.<backend>.metadata`: the contract of a backend's outputs. It is judged at evaluation, and its
# derivation needs no Python, so nothing is downloaded.
given: childNames:
let
  inherit (builtins) all;

  python = given.python.unfetched or given.python;
  file = name: builtins.toFile name "";
  # Any source will do for `upstream`, and a Python from elsewhere has no pinned one.
  base = given // {
    inherit python;
    upstreamTests = file "tests.tar";
  };
  settings = import ./settings.nix base;

  # The whole backend, then each child.
  pairsWith =
    changes:
    let
      backend = import ./. (base // changes);
    in
    [ { inherit (backend) test tester; } ]
    ++ map (name: {
      test = backend.test.${name};
      tester = backend.tester.${name};
    }) childNames;
  pairs = pairsWith { };
  root = builtins.head pairs;

  runsOf = test: test.report.shards or [ test.report ];
  featuresOf = derivation: derivation.requiredSystemFeatures or [ ];
  uses =
    input: derivation:
    builtins.getContext derivation.SPEC ? ${builtins.unsafeDiscardStringContext input.drvPath};
  everyPair = holds: all holds pairs;

  # `override` on each test gives what the same settings give from the start, and that is a new run.
  reaches =
    changes:
    let
      expected = pairsWith changes;
      agrees =
        index:
        let
          old = (builtins.elemAt pairs index).test;
          new = (old.override changes).report.outPath;
        in
        new != old.report.outPath && new == (builtins.elemAt expected index).test.report.outPath;
    in
    all agrees (builtins.genList (index: index) (builtins.length pairs));

  otherPython = derivation {
    name = "another-python";
    inherit (python) system;
    builder = "/never-built";
  };
  sharded =
    (root.test.override {
      shards = 2;
      args = [ ];
    }).report;
  unfreeLicences = builtins.filter (licence: !licence.free) (python.meta.license or [ ]);

  contract = {
    "each test, and each run in it, requires the features" = everyPair (
      { test, ... }: all (step: featuresOf step == settings.features) ([ test ] ++ runsOf test)
    );
    "testers, the install check and a merge of shards require none" = all (step: featuresOf step == [ ]) (
      map (pair: pair.tester) pairs
      ++ [
        root.test.install
        sharded
      ]
    );
    "no verdict is substituted from a cache" = everyPair (
      { test, ... }:
      all (step: !step.allowSubstitutes) (
        [
          test
          test.report
        ]
        ++ runsOf test
      )
    );
    "each test runs the tester of its name" = everyPair (
      { test, tester }: uses test.report test && all (uses tester) (runsOf test)
    );
    "meta.mainProgram names each tester's program" =
      map (pair: pair.tester.meta.mainProgram) pairs
      == map (suffix: "torchstone-${settings.name}${suffix}") ([ "" ] ++ map (name: "-${name}") childNames)
      && everyPair ({ tester, ... }: tester.meta.mainProgram == tester.name);
    "a pinned runtime is marked unfree exactly if one of its licences is not known to be free" =
      python ? lock -> python.meta.unfree == (unfreeLicences != [ ]);
    "tests and testers are as free as their runtime" = everyPair (
      pair: python ? lock -> all (door: door.meta.unfree == python.meta.unfree) (builtins.attrValues pair)
    );
    "a merge takes every shard" =
      builtins.length sharded.shards == 2 && all (shard: uses shard sharded) sharded.shards;
    "an override of `python` reaches each test" = reaches { python = otherPython; };
    "an override of `profile` reaches each test" = reaches { profile = file "profile.toml"; };
    "an override of `wheels` reaches each test" = reaches { wheels = [ (file "backend.whl") ]; };
    "an override of `pythonPath` reaches each test" = reaches { pythonPath = [ (file "modules") ]; };
    "an override of `label` reaches each test" = reaches { label = "${settings.label} again"; };
  }
  // settings.assertions;

  names = builtins.attrNames contract;
  broken = builtins.filter (name: !contract.${name}) names;
  lines = list: builtins.concatStringsSep "" (map (line: "  ${builtins.toJSON line}\n") list);
in
derivation {
  name = "torchstone-${given.name}-metadata";
  inherit (python) system;
  # Built into Nix. The output's manifest.nix lists what holds.
  builder = "builtin:buildenv";
  derivations = "";
  manifest =
    if broken == [ ] then
      builtins.toFile "manifest.nix" "[\n${lines names}]\n"
    else
      throw "tests.${given.name} breaks its contract. It is not true that:\n${lines broken}";
  preferLocalBuild = true;
  allowSubstitutes = false;
}
