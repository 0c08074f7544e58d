"""The code that grades inside a sandbox. It is shipped there as it stands, so it uses only the standard library."""
