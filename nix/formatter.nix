# What `nix fmt` runs. It links to a script and needs no runtime, so evaluating it downloads nothing.
system:
derivation {
  name = "torchstone-format";
  inherit system;
  builder = "builtin:buildenv";
  # Active, priority 5, one output.
  derivations = "true 5 1 ${../checks/formatter}";
  manifest = builtins.toFile "manifest.nix" "[ ]";
  preferLocalBuild = true;
  allowSubstitutes = false;
}
// {
  meta.mainProgram = "torchstone-format";
}
