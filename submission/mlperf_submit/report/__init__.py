"""One HTML page about a tree, a tarball or a campaign. It only reads files."""
