"""From finished runs to a tree, and from a tree to a tarball. The runs are never changed."""
