"""The `workings` command."""
