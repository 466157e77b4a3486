# `pkgs.torchstone`: the command on nixpkgs' own torch, with its tests and testers.
lib: final: _:
let
  inherit ((builtins.fromTOML (builtins.readFile ../pyproject.toml)).project) dependencies;
  nameOf = requirement: builtins.head (builtins.match "([[:alnum:]_-]+).*" requirement);

  pythonWith =
    select:
    final.python3.withPackages (
      packages: map (requirement: packages.${nameOf requirement}) dependencies ++ select packages
    );

  inherit (final.python3.pkgs) torch;
  common = {
    python = pythonWith (packages: [ packages.torch ]);
    programs = [ final.stdenv.cc ];
    inherit (torch) cudaSupport;
    upstreamTests = torch.src;
  };
  cpu = lib.mkTests (common // { name = "cpu"; });
  cuda = lib.mkTests (
    common
    // {
      name = "cuda";
      features = [ "cuda" ];
      cudaCapabilities = map (builtins.replaceStrings [ "+PTX" ] [ "" ]) torch.cudaCapabilities;
    }
  );
  each = door: cpu.${door} // (if torch.cudaSupport then cuda.${door} else { });
in
{
  torchstone = (import ./backend (common // { name = "cpu"; })).command // {
    tests = each "tests";
    testers = each "testers";
    inherit (lib) mkTests;
    inherit pythonWith;
  };
}
