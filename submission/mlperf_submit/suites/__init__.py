"""What is particular to one of MLCommons' suites."""
