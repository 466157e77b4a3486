# This has never been built with the real nixpkgs; docs/downstream.md says what has been checked.
{
  description = "Torchstone on nixpkgs' own torch";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";
  # Put here the address that you have Torchstone from, such as "git+file:///src/torchstone".
  inputs.torchstone.url = "flake:torchstone";

  outputs =
    { nixpkgs, torchstone, ... }:
    let
      system = "x86_64-linux";
      testsWith =
        config:
        (import nixpkgs {
          inherit system config;
          overlays = [ torchstone.overlays.default ];
        }).torchstone;

      free = testsWith { };
      # No public cache of NixOS has this torch, and it takes hours to compile.
      cuda = testsWith {
        allowUnfree = true;
        cudaSupport = true;
        cudaCapabilities = [ "8.9" ];
      };
    in
    {
      legacyPackages.${system} = {
        tests = free.tests // { inherit (cuda.tests) cuda; };
        testers = free.testers // { inherit (cuda.testers) cuda; };
      };
    };
}
