# Whatever is built on a runtime is as free as that runtime.
python:
builtins.intersectAttrs {
  license = null;
  unfree = null;
} (python.meta or { })
