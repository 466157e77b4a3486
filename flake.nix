{
  description = "An independent conformance suite for PyTorch backends";

  # Supplies the download tools only, and is not fetched once nix/bootstrap has run.
  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs =
    { nixpkgs, ... }:
    let
      lib = import ./nix/lib.nix { inherit nixpkgs; };
      outputs = builtins.mapAttrs (_: import ./nix/outputs.nix lib) lib.runtimes;
      perSystem = output: builtins.mapAttrs (_: builtins.getAttr output) outputs;
    in
    {
      inherit lib;
      legacyPackages = perSystem "legacyPackages";
      packages = perSystem "packages";
      devShells = perSystem "devShells";
      checks = perSystem "checks";
      formatter = perSystem "formatter";
      overlays.default = final: prev: import ./nix/overlay.nix lib final prev;
      templates.default = {
        path = ./templates/backend;
        description = "Tests and testers for your own backend";
      };
    };
}
