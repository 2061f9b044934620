"""The parts of compiling a declaration that all transforms share: resolving names, types and keys in the catalog."""
