# The directory test/ of PyTorch's source, which its wheels leave out.
{ python, upstreamTests, ... }:
let
  version = python.torchVersion or "unknown";
  releases = {
    "2.13.0" = "66614a19060f69cfd63cd0295f65a1241bd15df2fa65c60ae51066c11c2ce812";
    "2.14.1" = "d0ebad9ca4219959b29b7ad9ab6469fe49a3d668f8b5a62dd115f02f3a914447";
  };
  release = import <nix/fetchurl.nix> {
    url = "https://github.com/pytorch/pytorch/releases/download/v${version}/pytorch-v${version}.tar.gz";
    sha256 =
      releases.${version}
        or (throw "no source of PyTorch is pinned for this Python (torch ${version}); set `upstreamTests`");
  };
in
import ../run-python.nix python "pytorch-tests" ./upstream.py {
  source = if upstreamTests == null then release else upstreamTests;
}
