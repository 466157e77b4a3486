# What `nix flake check` builds. Whole tests are too long to run here as well.
{
  python,
  cpu,
  sim,
}:
{
  isolation = import ../../nix/run-python.nix python "torchstone-isolation" ./isolation.py { };

  inherit (cpu) install metadata;

  slice = cpu.override {
    level = "smoke";
    args = [
      "--op=add"
      "--op=cosh"
      "--op=sum"
    ];
  };

  sim-slice = sim.override { args = [ "--shard=1/61" ]; };
}
