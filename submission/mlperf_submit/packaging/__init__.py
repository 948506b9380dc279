"""From finished runs to a tree, and from trees to a tarball. What is read is never changed."""
