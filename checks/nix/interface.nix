# The public names of a flake of Torchstone, for test_interface.py. It needs no download.
flake:
let
  inherit (builtins) attrNames concatMap functionArgs;
  system = "x86_64-linux";

  # What Nix and the builder put in a derivation.
  private = attrNames (derivation {
    name = null;
    system = null;
    builder = null;
    args = null;
    allowSubstitutes = null;
    SPEC = null;
  });

  # The attributes of a set, to this depth. Each is evaluated, so one that only throws does not count.
  walk =
    depth: prefix: value:
    if builtins.isAttrs value && depth > 0 then
      concatMap (name: [ "${prefix}.${name}" ] ++ below depth "${prefix}.${name}" name value.${name}) (
        attrNames (removeAttrs value private)
      )
    else
      [ ];
  below =
    depth: prefix: name: value:
    if builtins.elem name leaves then builtins.seq value [ ] else walk (depth - 1) prefix value;
  leaves = [
    "environment"
    "install"
    "meta"
    "metadata"
    "python"
    "report"
  ];

  arguments = prefix: function: map (name: "${prefix} { ${name} }") (attrNames (functionArgs function));

  overlaid = flake.overlays.default {
    python3.withPackages = _: flake.lib.runtimes.${system}.cpu.unfetched;
    python3.pkgs.torch = {
      cudaSupport = true;
      cudaCapabilities = [ ];
    };
  } { };
in
builtins.concatLists [
  (walk 5 "legacyPackages" flake.legacyPackages)
  (concatMap (output: walk 2 output flake.${output}) [
    "checks"
    "devShells"
    "packages"
  ])
  (concatMap (output: walk 1 output flake.${output}) [
    "overlays"
    "templates"
  ])
  (walk 3 "lib" flake.lib)
  (walk 2 "pkgs.torchstone" overlaid.torchstone)
  (arguments "lib.mkRuntime" flake.lib.mkRuntime)
  (arguments "override" (import "${flake}/nix/backend/settings.nix"))
]
