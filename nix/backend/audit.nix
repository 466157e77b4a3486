# `tests.<backend>.install`: inspects everything that the backend's programs refer to. It needs no device.
settings: command:
let
  inherit (settings) python;
  script = import ../runtime/script.nix "audit.py";
in
import ../run-python.nix python "torchstone-${settings.name}-install" script {
  runtime = if python ? lock then python else null;
  cuda = settings.cudaSupport;
  capabilities = settings.cudaCapabilities;
  forward_compatible = settings.cudaForwardCompat;
  derivationArgs.exportReferencesGraph = [
    "closure"
    command
  ];
}
// {
  meta = import ./meta.nix python;
}
