# The test that runs a tester: a report, which keeps the logs of a failure too, and a gate that fails.
settings: command: tester:
let
  inherit (settings) label features python profile;
  count = settings.shards;
  runPython = import ../run-python.nix python;
  program = tester.meta.mainProgram;
  derivationArgs = if features == [ ] then { } else { requiredSystemFeatures = features; };

  run =
    name: options:
    runPython name ./report.py {
      tester = [ "${tester}/bin/${program}" ] ++ options;
      is_shard = count > 1;
      inherit label derivationArgs;
    };

  shard =
    index: run "${program}-shard-${index}-of-${toString count}" [ "--shard=${index}/${toString count}" ];
  shards = builtins.genList (index: shard (toString (index + 1))) count;
  merged = runPython "${program}-report" ./report.py {
    merge = "${command}/bin/torchstone";
    inherit label shards profile;
  };

  report = if count == 1 then run "${program}-report" [ ] else merged // { inherit shards; };
in
runPython "${program}-test" ./gate.py {
  inherit report derivationArgs;
  bind = if settings.isCuda then { inherit (settings) name; torchstone = "${command}/bin/torchstone"; } else null;
}
// {
  inherit report;
  meta = import ./meta.nix python;
}
