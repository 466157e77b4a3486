# The simulated accelerator as a backend: one library to compile, one module to import, one profile.
let
  sources = builtins.path {
    name = "torchstone-sim-sources";
    path = ../python/torchstone/sim;
    filter = file: _: builtins.match ".*(\\.cpp|\\.h|/build\\.py)" file != null;
  };
  libraryFor =
    python:
    derivation {
      name = "torchstone-sim.so";
      inherit (python) system;
      builder = "${python}/bin/python";
      args = [
        "-BI"
        "${sources}/build.py"
        (builtins.placeholder "out")
      ];
      CXX = "${python}/bin/g++";
      allowSubstitutes = false;
    };
in
{
  modules = [ "torchstone.sim" ];
  profile = ../python/torchstone/sim/profile.toml;
  environment = python: { TORCHSTONE_SIM_LIBRARY = libraryFor python; };
}
