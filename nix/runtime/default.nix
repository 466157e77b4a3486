# A Python environment assembled from the lock in `directory`.
# `pkgs` is evaluated only if the lock's packages are not in the store.
{
  directory,
  system,
  pkgs,
}:
let
  recipe = builtins.fromTOML (builtins.readFile (directory + "/runtime.toml"));
  settings = recipe.systems.${system};
  lockFile = directory + "/${system}.json";
  tree = import ./tree.nix lockFile;
  inherit (tree) lock;

  names = map (package: package.name) lock.packages;
  isTorch = package: package.name == "torch" || package.name == "pytorch";
  platform = (builtins.fromJSON (builtins.readFile ./systems.json)).${system};

  assembled =
    packages:
    let
      loader = "${packages}/sysroot_${platform.conda}/${platform.loader}";
      libraryPath = builtins.concatStringsSep ":" (
        [ (dirOf loader) ] ++ map (name: "${packages}/${name}/lib") names
      );
    in
    derivation {
      name = "torchstone-runtime-${baseNameOf directory}";
      inherit system;

      # Nothing is runnable yet: every program asks for the host's loader, so name the pinned one.
      builder = loader;
      args = [
        "--library-path"
        libraryPath
        "${packages}/python/bin/python"
        "-BES"
        (import ./script.nix "assemble.py")
      ];
      PACKAGES = packages;
      LOADER = platform.loader;
      LOADER_PATH = libraryPath;
      LEAVE_OUT = builtins.toJSON (recipe.leave-out or [ ]);
      PINS_MODULE = ./pins.py;
      PINS = builtins.toJSON {
        environment = settings.environment or { };
        cpu_flags = settings.cpu-flags or [ ];
      };
      preferLocalBuild = true;
      allowSubstitutes = false;
    }
    // {
      inherit lock packages;
      torchVersion = (builtins.head (builtins.filter isTorch lock.packages)).version;
      # Not to be built: it is for evaluation that must not lead to nixpkgs or a download.
      unfetched = assembled tree.standIn;
      meta = {
        inherit (recipe) description unfree;
        license = import ./licences.nix lock;
        mainProgram = "python";
      };
    };
in
assembled (tree.storedOrMadeBy (import ./fetch.nix { inherit pkgs lockFile; }))
