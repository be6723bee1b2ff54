"""Engines: the primitives that everything else in cornu is written on."""
