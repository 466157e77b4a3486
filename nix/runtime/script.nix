# A script of this directory with only elf.py beside it, so that an edit to another rebuilds nothing.
name:
let
  directory = builtins.path {
    name = "torchstone-script";
    path = ./.;
    filter = file: _: baseNameOf file == name || baseNameOf file == "elf.py";
  };
in
"${directory}/${name}"
