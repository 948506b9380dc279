"""A full-length closed campaign against a test server, judged by MLCommons' own checker."""
