{
  # Put here the address that you have Torchstone from, such as "git+file:///src/torchstone".
  # A name from `nix registry add` will not do: from Nix 2.26 on, lock files ignore it.
  inputs.torchstone.url = "flake:torchstone";

  outputs =
    { torchstone, ... }:
    {
      legacyPackages.x86_64-linux = torchstone.lib.mkTests {
        name = "mybackend";
        python = torchstone.lib.runtimes.x86_64-linux.cpu;
        pythonPath = [ ./python ]; # or: wheels = [ ./dist ];
        modules = [ "mybackend" ];
        profile = ./profile.toml;
        features = [ ]; # what a builder must have, such as "cuda"
        args = [ "--op=neg" ]; # without this, every operator
      };
    };
}
