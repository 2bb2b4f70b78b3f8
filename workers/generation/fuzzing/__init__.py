"""Random multi-operator graphs."""
