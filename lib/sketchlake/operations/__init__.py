"""The jobs that concern the whole warehouse."""
