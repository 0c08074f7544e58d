"""`python -m workings` is the `workings` command."""

from workings.cli.main import main

if __name__ == "__main__":
    main()
