# The identity of a lock's unpacked packages: one fixed-output path, however it reaches the store.
lockFile:
let
  lock = builtins.fromJSON (builtins.readFile lockFile);

  # Named after the lock, or an edit that left `tree` alone would find the old packages.
  name = "torchstone-packages-${builtins.substring 0 12 (builtins.hashFile "sha256" lockFile)}";

  madeBy =
    recipe:
    derivation (
      recipe
      // {
        inherit name;
        inherit (lock) system;
        outputHash = lock.tree;
        outputHashMode = "recursive";
      }
    );

  # Nix reads `path`, and so calls the filter, only if the store lacks a path with this name and hash.
  sourceFrom =
    path:
    builtins.path {
      inherit name path;
      sha256 = lock.tree;
      filter = _: _: throw "not in the store yet";
    };
  stored = builtins.tryEval (sourceFrom ./.);
in
{
  inherit lock;

  # The packages as a source path, which `recipe` builds during evaluation if the store lacks it.
  # As a derivation's output they would give all that follows one .drv for each way in, while Nix's
  # evaluation cache keeps one .drv for a revision and fails when it cannot make that one again.
  storedOrMadeBy = recipe: if stored.success then stored.value else sourceFrom (madeBy recipe).outPath;

  # Names the path without fetching it, and is never built.
  standIn = madeBy { builder = "/run-nix-bootstrap-to-fetch-this"; };
}
