# bin/PROGRAM: `torchstone` on the backend's Python. With `arguments` it is a tester, which starts with them.
settings:
let
  inherit (settings) python environment;
  runPython = import ../run-python.nix python;
  source = import ./source.nix;
  harness = runPython "torchstone-${source.version}" ./install.py source;
in
program: arguments:
runPython program ./wrap.py {
  inherit program;
  modules = {
    driver = ./driver.py;
    launcher = ./launcher.py;
  };
  settings = {
    python = "${python}/bin/python";
    path = [ harness ] ++ settings.pythonPath;
    programs = map (package: "${package}/bin") ([ python ] ++ settings.programs);
    start = arguments;
    variables = environment;
    cuda = settings.cudaSupport;
  };
}
// {
  inherit python environment;
  meta = import ./meta.nix python // {
    mainProgram = program;
  };
}
