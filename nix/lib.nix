# The flake's `lib`. docs/downstream.md describes it.
{ nixpkgs }:
rec {
  mkTests =
    settings:
    let
      backend = import ./backend settings;
    in
    {
      tests.${settings.name} = backend.test;
      testers.${settings.name} = backend.tester;
    };

  mkRuntime =
    {
      directory,
      system,
      pkgs ? nixpkgs.legacyPackages.${system},
    }:
    import ./runtime { inherit directory system pkgs; };

  runtimes =
    let
      inherit (builtins.fromTOML (builtins.readFile ./runtimes/cpu/runtime.toml)) systems;
      runtime =
        system: name: _:
        mkRuntime {
          inherit system;
          directory = ./runtimes + "/${name}";
        };
    in
    builtins.mapAttrs (system: _: builtins.mapAttrs (runtime system) (builtins.readDir ./runtimes)) systems;
}
