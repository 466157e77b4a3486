# A profile in the store, with the test directories that it names relative to itself.
profile:
let
  # Nix parses only a profile that has one of these keys: its errors say less than Torchstone's.
  isFile = builtins.isPath profile && builtins.match ".*\\.toml" (toString profile) != null;
  text = if isFile then builtins.readFile profile else "";
  namesMore =
    builtins.length (builtins.split "(^|\n)[ \t]*(device|test_directories)[ \t]*=" text) > 1;
  declared = if namesMore then builtins.fromTOML text else { };

  beside = entry: dirOf profile + "/${entry}";
  wanted = [ profile ] ++ builtins.filter builtins.pathExists (map beside declared.test_directories or [ ]);

  holds = outer: inner: builtins.substring 0 (length outer) "${toString inner}/" == "${toString outer}/";
  length = path: builtins.stringLength "${toString path}/";
  rootFrom =
    directory: if builtins.all (holds directory) wanted then directory else rootFrom (dirOf directory);
  root = rootFrom (dirOf profile);
  relative = builtins.substring (length root) (length profile) (toString profile);

  copy = builtins.path {
    name = "torchstone-profile";
    path = root;
    filter =
      file: _:
      baseNameOf file != "__pycache__" && builtins.any (path: holds path file || holds file path) wanted;
  };
in
builtins.intersectAttrs { device = null; } declared
// {
  file = if wanted == [ profile ] then profile else "${copy}/${relative}";
}
