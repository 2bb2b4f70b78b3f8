"""Copies tests, stored results and the implementation's module to workers that do not see the driver's."""
