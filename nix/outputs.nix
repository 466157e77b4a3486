# The flake's outputs for one system, given its runtimes.
lib: runtimes:
let
  backends = {
    cpu = {
      python = runtimes.cpu;
      assertions."finding the free outputs touches nothing unfree" = freeOutputsStandAlone;
    };

    cpu_2_14 = {
      python = runtimes.cpu_2_14;
      device = "cpu";
    };

    cuda = {
      python = runtimes.cuda;
      features = [ "cuda" ];
      cudaCapabilities = [
        "7.5"
        "8.0"
        "8.6"
        "8.9"
        "9.0"
        "10.0"
        "12.0"
      ];
      cudaForwardCompat = false; # these wheels hold no PTX
    };

    sim = import ./sim.nix // {
      python = runtimes.cpu;
    };

    vulkan = {
      python = runtimes.vulkan;
      modules = [ "torchvulkan" ];
      profile = ../examples/vulkan.toml;
      level = "smoke";
      # The runtime's own settings give way to the caller's, which a desktop may well have.
      environment = python: {
        VK_DRIVER_FILES = "${python}/share/vulkan/icd.d/lvp_icd.x86_64.json";
        VK_LOADER_LAYERS_DISABLE = "~all~";
      };
    };
  };

  made = builtins.mapAttrs (name: settings: lib.mkTests (settings // { inherit name; })) backends;
  each = door: builtins.mapAttrs (name: outputs: outputs.${door}.${name}) made;
  tests = each "tests";

  freeOutputsStandAlone =
    let
      guard = name: runtime: if runtime.meta.unfree then throw "${name} was touched" else runtime.unfetched;
      free = import ./outputs.nix lib (builtins.mapAttrs guard runtimes);
      inherit (free.legacyPackages) tests testers;
      derivations = builtins.concatMap builtins.attrValues [
        free.packages
        free.devShells
        (removeAttrs free.checks [ "metadata" ]) # which is this check
        { inherit (tests) cpu sim vulkan; }
        { inherit (testers) cpu sim vulkan; }
      ];
    in
    (builtins.tryEval (builtins.deepSeq (map (derivation: derivation.drvPath) derivations) true)).success;
in
{
  # Nested sets are allowed only here; `.#tests.cpu` finds them.
  legacyPackages = {
    inherit tests;
    testers = each "testers";
  };
  packages.default =
    (import ./backend {
      name = "cpu";
      python = runtimes.cpu;
    }).command;
  devShells.default = import ./shell.nix runtimes.cpu;
  formatter = import ./formatter.nix runtimes.cpu.system;
  checks = import ../checks/nix/flake-checks.nix {
    python = runtimes.cpu;
    inherit (tests) cpu sim;
  };
}
