# A derivation built by one Python script, in place of stdenv. The script finds `spec` as JSON in $SPEC.
python: name: script: spec:
derivation (
  {
    inherit name;
    inherit (python) system;
    builder = "${python}/bin/python";
    args = [
      "-BEs"
      script
    ];
    SPEC = builtins.toJSON (removeAttrs spec [ "derivationArgs" ]);
    # A verdict is about the machine that ran it, and the other steps are quicker than asking a cache.
    allowSubstitutes = false;
  }
  // spec.derivationArgs or { }
)
