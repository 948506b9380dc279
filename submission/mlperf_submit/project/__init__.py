"""A submitter's own project, made from the cookiecutter template."""
