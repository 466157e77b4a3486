# Whatever is built on a pinned runtime is as free as that. nixpkgs judges its own packages.
python: if python ? lock then { inherit (python.meta) license unfree; } else { }
