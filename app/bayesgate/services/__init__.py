"""The use cases that all front ends share. Import-linter enforces the subpackages' layer order."""
