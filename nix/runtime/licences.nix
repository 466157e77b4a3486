# The licences of a lock's packages, in the shape of nixpkgs' `meta.license`.
lock:
let
  # A relock that brings another licence counts as unfree until someone has read it.
  free = builtins.concatStringsSep "|" [
    "0BSD|Apache[- ]2\\.0|BSD-[23]-Clause|BSL-1\\.0|L?GPL-[23]\\.[01]-(only|or-later)|ISC|MIT|MPL-2\\.0|NCSA"
    "PSF-2\\.0|Python-2\\.0|TCL|X11|Zlib|blessing|bzip2-1\\.0\\.6|LicenseRef-Public-Domain"
  ];
  parts = package: builtins.filter builtins.isString (builtins.split " (AND|OR|and) " package.license);
  licence = name: {
    inherit name;
    value = {
      shortName = name;
      free = builtins.match "(${free})( WITH [^ ]+)?" name != null;
    };
  };
in
builtins.attrValues (builtins.listToAttrs (map licence (builtins.concatMap parts lock.packages)))
